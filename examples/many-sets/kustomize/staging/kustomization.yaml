resources: [../base]
replacements:
  - sourceValue: staging
    targets:
      - select: {kind: ConfigMapSet}
        fieldPaths: [spec.source.git.overlays.*]
        options: {delimiter: /, index: 3}
