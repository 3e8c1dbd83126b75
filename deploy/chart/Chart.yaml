apiVersion: v2
name: deltatap
description: Follows Delta Sharing and Delta tables and delivers every change exactly once
type: application
version: 0.1.0
appVersion: 0.1.0
# Pods learn their ordinal from a label that older versions do not set.
kubeVersion: ">=1.28.0-0"
