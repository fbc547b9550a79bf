apiVersion: v2
name: cachegate
description: A gRPC read-through cache gateway that shields a SQL database
type: application
version: 0.2.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
keywords: [cache, grpc, redis, sql]
