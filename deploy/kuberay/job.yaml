# One sweep on a cluster of its own, which is deleted afterwards. First:
#   kubectl create configmap rayirl-sweep --from-file=sweep.yaml [--from-file=my_env.py]
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rayirl-sweep
spec:
  entrypoint: rayirl run /sweep/sweep.yaml --address auto
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              env: [{name: RAYIRL_WAIT_SECONDS, value: "600"}]
              image: rayirl:cpu
              envFrom: [{secretRef: {name: rayirl-env}}]
              volumeMounts: [{name: sweep, mountPath: /sweep}]
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
          volumes: [{name: sweep, configMap: {name: rayirl-sweep}}]
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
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
