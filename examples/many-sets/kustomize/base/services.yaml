# To add a service, copy the last line and change its name. Kustomize has no loop, so the name stands four times.
apiVersion: v1
kind: List
items:
  - {<<: &set {apiVersion: cmset.dev/v1alpha1, kind: ConfigMapSet}, metadata: {name: accounts}, spec: {selector: {matchLabels: {app: accounts}}, source: {git: {path: examples/many-sets/config/base/accounts, overlays: [&all examples/many-sets/config/ENVIRONMENT/all, examples/many-sets/config/ENVIRONMENT/accounts]}}}}
  - {<<: *set, metadata: {name: cart}, spec: {selector: {matchLabels: {app: cart}}, source: {git: {path: examples/many-sets/config/base/cart, overlays: [*all, examples/many-sets/config/ENVIRONMENT/cart]}}}}
  - {<<: *set, metadata: {name: catalog}, spec: {selector: {matchLabels: {app: catalog}}, source: {git: {path: examples/many-sets/config/base/catalog, overlays: [*all, examples/many-sets/config/ENVIRONMENT/catalog]}}}}
  - {<<: *set, metadata: {name: checkout}, spec: {selector: {matchLabels: {app: checkout}}, source: {git: {path: examples/many-sets/config/base/checkout, overlays: [*all, examples/many-sets/config/ENVIRONMENT/checkout]}}}}
  - {<<: *set, metadata: {name: email}, spec: {selector: {matchLabels: {app: email}}, source: {git: {path: examples/many-sets/config/base/email, overlays: [*all, examples/many-sets/config/ENVIRONMENT/email]}}}}
  - {<<: *set, metadata: {name: inventory}, spec: {selector: {matchLabels: {app: inventory}}, source: {git: {path: examples/many-sets/config/base/inventory, overlays: [*all, examples/many-sets/config/ENVIRONMENT/inventory]}}}}
  - {<<: *set, metadata: {name: payments}, spec: {selector: {matchLabels: {app: payments}}, source: {git: {path: examples/many-sets/config/base/payments, overlays: [*all, examples/many-sets/config/ENVIRONMENT/payments]}}}}
  - {<<: *set, metadata: {name: reviews}, spec: {selector: {matchLabels: {app: reviews}}, source: {git: {path: examples/many-sets/config/base/reviews, overlays: [*all, examples/many-sets/config/ENVIRONMENT/reviews]}}}}
  - {<<: *set, metadata: {name: search}, spec: {selector: {matchLabels: {app: search}}, source: {git: {path: examples/many-sets/config/base/search, overlays: [*all, examples/many-sets/config/ENVIRONMENT/search]}}}}
  - {<<: *set, metadata: {name: shipping}, spec: {selector: {matchLabels: {app: shipping}}, source: {git: {path: examples/many-sets/config/base/shipping, overlays: [*all, examples/many-sets/config/ENVIRONMENT/shipping]}}}}
