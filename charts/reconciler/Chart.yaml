apiVersion: v2
name: reconciler
description: Runs a fleet of language models from git
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
