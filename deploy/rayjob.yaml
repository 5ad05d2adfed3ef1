# Kubernetes with KubeRay 1.6 or later:  kubectl apply -f deploy/volume.yaml -f deploy/rayjob.yaml
# First push two images of deploy/Dockerfile, with TORCH=cuda and without, and name them below. See docs/cluster.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: apexq
spec:
  entrypoint: bash /opt/apexq/deploy/service.sh job /runs/pong pong actors.count=32
  backoffLimit: 3 # a new cluster resumes the run
  submissionMode: SidecarMode # a lost head then fails the attempt at once, and it is retried
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token} # KubeRay generates the token, as a Secret
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          securityContext: {fsGroup: 1000}
          terminationGracePeriodSeconds: 90
          containers:
            - name: head
              image: &image registry.example.com/apexq:0.4.0-cuda
              env: &env
                - {name: APEXQ_REDIS_URL, value: ""} # `status` and `scale` use the run folder
                - {name: APEXQ_WATCHED, value: /runs/.watched}
                - {name: RAY_GRAFANA_HOST, value: "http://127.0.0.1:3000"} # both are the curves, below
                - {name: RAY_PROMETHEUS_HOST, value: "http://127.0.0.1:3000"}
                - {name: RAY_OVERRIDE_DASHBOARD_URL, value: "127.0.0.1:8265"} # through kubectl port-forward
                - {name: RAY_worker_niceness, value: "0"}
                - {name: RAY_JOB_STOP_WAIT_TIME_S, value: "60"}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: "http://127.0.0.1:9/"}
              lifecycle:
                preStop:
                  exec:
                    command: [python, /opt/apexq/deploy/stop_jobs.py]
              resources:
                limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
              volumeMounts:
                - {name: runs, mountPath: /runs}
            - name: curves
              image: *image
              command: [bash, /opt/apexq/deploy/service.sh, curves]
              env: *env
              resources:
                requests: {cpu: 100m, memory: 256Mi}
              volumeMounts:
                - {name: runs, mountPath: /runs, readOnly: true}
          volumes:
            - name: runs
              persistentVolumeClaim: {claimName: apexq-runs}
    workerGroupSpecs:
      - groupName: actors
        replicas: 1
        minReplicas: 1
        maxReplicas: 48
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: registry.example.com/apexq:0.4.0-cpu
                env: *env
                resources:
                  limits: {cpu: 8, memory: 8Gi}
