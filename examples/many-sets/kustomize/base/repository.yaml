apiVersion: cmset.dev/v1alpha1
kind: ConfigRepository
metadata:
  name: config
spec:
  url: https://git.example.com/team/config.git
  interval: 5s
