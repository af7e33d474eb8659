# Teaches Argo CD the health of cmset's objects. It is a patch:
#   kubectl -n argocd patch configmap argocd-cm --patch-file deploy/argocd/health.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.cmset.dev_ConfigMapSet: |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready, stalled = conditions.Ready, conditions.Stalled
    local suspended = {AwaitingPromotion = true, Paused = true, Frozen = true, OutsideWindow = true}

    if status.observedGeneration ~= obj.metadata.generation or ready == nil then
      return {status = "Progressing", message = "waiting for the cmset controller"}
    elseif stalled ~= nil and stalled.status == "True" then
      return {status = "Degraded", message = stalled.message}
    elseif ready.status == "True" then
      return {status = "Healthy", message = ready.message}
    elseif suspended[ready.reason] then
      return {status = "Suspended", message = ready.message}
    end
    return {status = "Progressing", message = ready.message}
  resource.customizations.health.cmset.dev_ConfigRepository: |
    local status = obj.status or {}
    if obj.spec.suspend then
      return {status = "Suspended", message = "fetching is suspended"}
    end
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Ready" and status.observedGeneration == obj.metadata.generation then
        return {status = condition.status == "True" and "Healthy" or "Degraded", message = condition.message}
      end
    end
    return {status = "Progressing", message = "waiting for the first fetch"}
  resource.customizations.health.cmset.dev_ConfigNotifier: |
    local status = obj.status or {}
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Ready" and status.observedGeneration == obj.metadata.generation then
        return {status = condition.status == "True" and "Healthy" or "Degraded", message = condition.message}
      end
    end
    return {status = "Progressing", message = "waiting for the cmset controller"}
