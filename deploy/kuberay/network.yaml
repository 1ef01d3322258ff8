# Ray's metrics ports take no token. Other pods reach only the Jobs API, which does.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rayirl
spec:
  podSelector:
    matchLabels: {ray.io/is-ray-node: "yes"}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {ray.io/is-ray-node: "yes"}}}]
    - ports: [{port: 8265}]
