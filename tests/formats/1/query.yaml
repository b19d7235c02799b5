# kubectl apply --filename deploy/samples/query.yaml
# kubectl wait --for condition=Finished query/warfarin --timeout 10m
# kubectl get query warfarin --output jsonpath='{.status.answer}'
apiVersion: faraday.dev/v1alpha1
kind: Query
metadata:
  name: warfarin
spec:
  prompt: Compute the logP, molecular weight and QED of warfarin with RDKit.
  # A later Query with this chat id is a follow-up.
  chatId: anticoagulants
  budget: {steps: 10}
