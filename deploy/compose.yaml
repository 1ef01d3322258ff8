# Ray, MLflow on PostgreSQL, and an S3 store. docs/clusters.md says how to start and use it.
# Secrets come from the environment. Ports are published on 127.0.0.1 only.
name: rayirl

# Only the head builds this image, since parallel builds of one tag can conflict.
x-image: &image
  image: rayirl:cpu
  pull_policy: never

x-s3-login: &s3-login
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?}

x-s3: &s3
  <<: *s3-login
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-node: &node
  <<: *image
  init: true
  restart: unless-stopped
  shm_size: 2gb
  environment:
    <<: *s3
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?}
    MLFLOW_TRACKING_URI: http://mlflow:5000
    MLFLOW_TRACKING_USERNAME: admin
    MLFLOW_TRACKING_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?}

services:
  head:
    <<: *node
    build: {context: .., dockerfile: deploy/Dockerfile}
    # The head offers no CPUs to Ray, so it runs drivers but no trials.
    command: >-
      ray start --head --block --num-cpus=0 --port=6379 --dashboard-host=0.0.0.0
      --dashboard-port=8265 --dashboard-agent-listen-port=8266 --disable-usage-stats
    ports: ["127.0.0.1:8265:8265"]

  worker:
    <<: *node
    command: ray start --block --address=head:6379 --num-cpus=${WORKER_CPUS:-2}
    depends_on: [head]
    deploy: {replicas: 2}

  gpu-worker:
    <<: *node
    profiles: [gpu]
    image: rayirl:cuda
    build: {context: .., dockerfile: deploy/Dockerfile, args: {TORCH: cu130}}
    command: ray start --block --address=head:6379 --num-cpus=${WORKER_CPUS:-2}
    depends_on: [head]
    gpus: all

  mlflow:
    <<: *image
    restart: unless-stopped
    command: >-
      mlflow server --app-name basic-auth --host 0.0.0.0 --port 5000 --workers 1
      --allowed-hosts mlflow:5000,localhost:5000,127.0.0.1:5000
      --backend-store-uri postgresql+psycopg2://mlflow@postgres:5432/mlflow
      --artifacts-destination s3://mlflow
    environment:
      <<: *s3
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_FLASK_SERVER_SECRET_KEY:?}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes: ["accounts:/home/ray"]
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
      buckets: {condition: service_completed_successfully}

  postgres:
    image: postgres:18
    restart: unless-stopped
    command: postgres -p 5432
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck: {test: pg_isready -h 127.0.0.1 -U mlflow, interval: 2s, retries: 30}

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway asks for a login, so the other parts listen on loopback.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
      -master.port=9333 -volume.port=8080 -filer.port=8888
      -volume.max=0 -master.volumeSizeLimitMB=1024
      -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
    environment: *s3-login
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:8333:8333"]

  buckets:
    <<: *image
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        have = {bucket["Name"] for bucket in s3.list_buckets()["Buckets"]}
        for name in {"runs", "mlflow"} - have:
            s3.create_bucket(Bucket=name)
    environment: {<<: *s3, AWS_RETRY_MODE: standard, AWS_MAX_ATTEMPTS: "12"}
    depends_on: [s3]

volumes: {accounts: {}, postgres: {}, s3: {}}
