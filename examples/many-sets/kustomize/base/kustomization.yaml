resources: [repository.yaml, services.yaml]
patches:
  # What all the sets have in common.
  - target: {kind: ConfigMapSet}
    patch: |
      apiVersion: cmset.dev/v1alpha1
      kind: ConfigMapSet
      metadata: {name: any}
      spec:
        source:
          git:
            repository: config
            ref: {branch: main}
            allowMissingOverlays: true
            merge: ["*.env", "*.yaml"]
          maxSize: 1Mi
        env: [{container: app, file: app.env}]
        load: {strategy: RestartAppContainers}
