# A GPU cluster for KubeRay 1.6 or later. Replace REGISTRY, and give the service account access to your bucket.
# KubeRay makes the token and keeps it in the Secret named after the cluster.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: seqrec
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: seqrec
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  headGroupSpec:
    # The operator submits jobs through the dashboard's port, so it is open inside the cluster, behind the token.
    # Nothing routes to it from outside.
    serviceType: ClusterIP
    enableIngress: false
    rayStartParams:
      num-cpus: "0"  # the head runs the driver and no worker; keep it off spot nodes
    template:
      spec:
        serviceAccountName: seqrec
        containers:
          - name: head
            image: REGISTRY/seqrec-dist:0.2.0
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {memory: 16Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 1
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: seqrec
          terminationGracePeriodSeconds: 120
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: REGISTRY/seqrec-dist:0.2.0
              resources:
                requests: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "4"}
                limits: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "4"}
              volumeMounts:
                - {name: staging, mountPath: /tmp}
          volumes:
            - name: staging  # checkpoints wait here for their upload
              emptyDir: {}
