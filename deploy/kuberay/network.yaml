# Ray's metrics ports have no authentication, so other pods may reach only the Jobs API, which has.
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
