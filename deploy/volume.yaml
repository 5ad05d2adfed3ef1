# The volume of deploy/rayjob.yaml. It has a file of its own, so that deleting the job keeps the runs.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: apexq-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 50Gi}
