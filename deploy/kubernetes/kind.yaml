# A local cluster for `faraday run --cluster`: kind create cluster --config deploy/kubernetes/kind.yaml
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: faraday
nodes:
  - role: control-plane
    kubeadmConfigPatches:
      - |
        kind: KubeletConfiguration
        # Room for a wide batch, and a limit on processes, which a pod cannot set for itself.
        maxPods: 250
        podPidsLimit: 1024
