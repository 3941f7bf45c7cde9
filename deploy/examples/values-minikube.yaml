# minikube keeps only some folders over a restart, and the default pool path is in none of them.
#   helm install holdfast deploy/chart -f deploy/examples/values-minikube.yaml
pools:
  - name: default
    paths: [/data/holdfast]

controller:
  replicas: 1
