# An autoscaling cluster for KubeRay 1.7. Put your own registry in each `image`.
# The Secret `rayirl-env` gives every pod its storage and MLflow settings: see docs/clusters.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rayirl
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 120
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0"  # Drivers run here, and no trials. Keep it off pre-emptible nodes.
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: head
            env: [{name: RAYIRL_WAIT_SECONDS, value: "600"}]
            image: rayirl:cpu
            envFrom: [{secretRef: {name: rayirl-env}}]
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 20
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: worker
              image: rayirl:cpu
              envFrom: [{secretRef: {name: rayirl-env}}]
              resources:
                requests: {cpu: "8", memory: 12Gi}
                limits: {cpu: "8", memory: 12Gi}
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      template:
        spec:
          restartPolicy: Never
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          containers:
            - name: worker
              image: rayirl:cuda
              envFrom: [{secretRef: {name: rayirl-env}}]
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
