# kubectl apply --filename deploy/samples/batch.yaml
# kubectl get queries --selector faraday.dev/batch=weights --watch
apiVersion: faraday.dev/v1alpha1
kind: Batch
metadata:
  name: weights
spec:
  prompts:
    - What is the molecular weight of imatinib?
    - What is the molecular weight of sotorasib?
  items:
    - prompt: What is the molecular weight of warfarin, to two decimals?
      verify:
        command: grep -q 308.33 "$FARADAY_ANSWER"
  repeats: 2
  maxConcurrency: 4
  budget: {steps: 10}
