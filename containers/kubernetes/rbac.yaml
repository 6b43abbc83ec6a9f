# All that vbake needs in the namespace where it runs jobs.
#
#   kubectl create namespace builds
#   kubectl apply --namespace builds --filename rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vbake
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vbake
rules:
  # One Job for each job, and finding those of a run that died. Events say why one has no pod.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete, list]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Its pod is watched, to learn when it runs and why it stops.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Scripts, inputs, logs and artifacts all pass through `exec`.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vbake
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: vbake
subjects:
  - kind: ServiceAccount
    name: vbake
