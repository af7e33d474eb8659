resources: [../base]
replacements:
  - sourceValue: production
    targets:
      - select: {kind: ConfigMapSet}
        fieldPaths: [spec.source.git.overlays.*]
        options: {delimiter: /, index: 3}
  - sourceValue: production
    targets:
      - select: {kind: ConfigMapSet}
        fieldPaths: [spec.source.git.ref.branch]
