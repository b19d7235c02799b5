apiVersion: v2
name: faraday
description: An AI scientist as a service, with Query and Batch resources and an HTTP API
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
