apiVersion: v2
name: unstrand
description: The unstrand controller with its standby, and the agent on each GPU node.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
