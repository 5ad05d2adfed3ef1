# A pod to copy runs from, once the job has ended:  kubectl cp apexq-fetch:/runs/pong runs/pong
apiVersion: v1
kind: Pod
metadata:
  name: apexq-fetch
spec:
  restartPolicy: Never
  containers:
    - name: fetch
      image: debian:bookworm-slim
      command: [sleep, "3600"]
      volumeMounts:
        - {name: runs, mountPath: /runs, readOnly: true}
  volumes:
    - name: runs
      persistentVolumeClaim: {claimName: apexq-runs}
