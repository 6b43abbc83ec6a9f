# shellcheck shell=bash
# A one-node Kubernetes. Its kubeconfig has two contexts: `admin`, and `vbake`, which has only the
# role that the project ships, in the namespace `builds`.

bed_kubernetes() {
  local folder=$BEDS/cluster server token
  have containerd || debian_packages containerd runc
  conda_tools kubernetes kubectl cni-plugins etcd kubernetes-{client,node,server}=1.34
  write_certificates "$folder"
  write_sandbox_image "$folder/sandbox.tar"
  write_kubeconfig "$folder" https://127.0.0.1:6443 "" >"$folder/kubeconfig-inside"
  start_box cluster / "$REPO/scripts/lib/cluster" "$folder" "$DEV/conda/kubernetes"
  await cluster test -e "$folder/started"
  reach_registries cluster
  server=https://127.0.0.1:$(expose cluster 6443)

  local -x KUBECONFIG=$folder/kubeconfig KUBECACHEDIR=$folder/cache
  write_kubeconfig "$folder" "$server" "" >"$KUBECONFIG"
  await cluster kubectl wait --for=condition=Ready --timeout=1s node/cluster
  quietly kubectl create namespace builds
  quietly kubectl apply --namespace builds --filename "$REPO/containers/kubernetes/rbac.yaml"
  write_cache_claim | quietly kubectl apply --namespace builds --filename -
  await cluster kubectl get --namespace builds serviceaccount default
  token=$(kubectl create token --namespace builds --duration 720h vbake)
  write_kubeconfig "$folder" "$server" "$token" >"$KUBECONFIG"
  chmod 600 "$KUBECONFIG"
  hand_over "$KUBECONFIG"
  provide VBAKE_TEST_KUBECONFIG "$KUBECONFIG"
}

write_cache_claim() {
  local common='accessModes: [ReadWriteMany], storageClassName: ""'
  cat <<END
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: caches},
 spec: {$common, capacity: {storage: 1Gi}, hostPath: {path: /var/lib/caches, type: DirectoryOrCreate}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: caches},
 spec: {$common, resources: {requests: {storage: 1Gi}}, volumeName: caches}}
END
}

# write_kubeconfig CERTIFICATES SERVER TOKEN
write_kubeconfig() {
  cat <<END
apiVersion: v1
kind: Config
current-context: admin
clusters:
  - {name: bed, cluster: {server: "$2", certificate-authority: "$1/ca.pem"}}
users:
  - {name: admin, user: {client-certificate: "$1/cert.pem", client-key: "$1/key.pem"}}
  - {name: vbake, user: {token: "$3"}}
contexts:
  - {name: admin, context: {cluster: bed, user: admin}}
  - {name: vbake, context: {cluster: bed, user: vbake, namespace: builds}}
END
}

# Every pod needs an image that only waits. This one is written as `docker save` would write it.
write_sandbox_image() {
  local parts
  parts=$(mktemp -d)
  cp "$(busybox_archive)" "$parts/layer.tar"
  cat >"$parts/config.json" <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Cmd": ["/bin/sh", "-c", "trap exit TERM; /bin/sleep 2147483647 & wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$parts/layer.tar" | cut -c-64)"]}}
END
  echo '[{"Config": "config.json", "RepoTags": ["localhost/sandbox:1"], "Layers": ["layer.tar"]}]' \
    >"$parts/manifest.json"
  tar -C "$parts" -cf "$1" manifest.json config.json layer.tar
  rm -r "$parts"
}
