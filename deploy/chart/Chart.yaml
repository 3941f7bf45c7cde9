apiVersion: v2
name: holdfast
description: Volumes on each node's own disks, made when a pod is scheduled
type: application
version: 0.1.0
appVersion: "0.1.0"
# Earlier schedulers take a PV's hostname label for a Node's name. "-0" admits the clouds' suffixed versions.
kubeVersion: ">=1.31.3-0"
