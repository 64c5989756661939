apiVersion: v2
name: sluice
description: A gateway in front of the Kubernetes API that keeps one client from hurting the others
type: application
version: 0.1.0
appVersion: 0.1.0
# The first version with flowcontrol.apiserver.k8s.io/v1.
kubeVersion: ">=1.29.0-0"
