apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - worker.yaml
  - console.yaml
  - bridge.yaml
# Point this at the image that you built from deploy/Dockerfile and pushed.
images:
  - name: tallyard
    newName: tallyard
    newTag: latest
