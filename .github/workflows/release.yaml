# Publishes the image, the chart and a binary for a tag such as v0.2.0. It is linted, and has never run.
name: release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  release:
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      # Such as registry.example/team. Set it, and the login below, in the repository's settings.
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Check the tag and the settings
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qxF "version = \"$version\"" Cargo.toml || { echo "Cargo.toml has another version than the tag"; exit 1; }
          grep -qxF "appVersion: \"$version\"" helm/cachegate/Chart.yaml || { echo "The chart has another appVersion"; exit 1; }
          echo "IMAGE=${REGISTRY:?Set the variable REGISTRY}/cachegate:$version" >> "$GITHUB_ENV"

      - name: Build the image, and take the binary from it
        run: |
          docker build --tag "$IMAGE" .
          docker run --rm "$IMAGE" demo --once
          docker cp "$(docker create "$IMAGE"):/usr/local/bin/cachegate" cachegate
          mkdir dist
          tar -czf "dist/cachegate-$GITHUB_REF_NAME-x86_64-linux.tar.gz" cachegate README.md CHANGELOG.md

      - name: Package the chart, pointing at that image
        run: |
          sed -i "s|^  repository: cachegate$|  repository: $REGISTRY/cachegate|" helm/cachegate/values.yaml
          helm lint --strict helm/cachegate
          helm package helm/cachegate --destination dist

      - name: Push the image and the chart
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
          docker push "$IMAGE"
          helm push dist/cachegate-*.tgz "oci://$REGISTRY/charts"

      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sums=$(cd dist && sha256sum -- *)
          echo "$sums" > dist/SHA256SUMS
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes "The image is $IMAGE. CHANGELOG.md has the upgrade steps."
