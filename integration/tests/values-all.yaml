# Every part of the chart that is off by default.
limits: {enabled: true}
localPath: {enabled: true}
monitoring:
  podMonitor: {enabled: true}
  rules: {enabled: true}
  dashboard: {enabled: true}
openshift: {enabled: true}
networkPolicy: {enabled: true}
podDisruptionBudget: {enabled: true}
