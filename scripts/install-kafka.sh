#!/usr/bin/env bash
# Builds node-rdkafka and fetches Apache Kafka for the cluster tests, once, into a cache outside the checkout.
# It needs a C++ compiler, make, Python, Java 17 and Maven.
set -euo pipefail
cache="${CONTRAFLOW_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/contraflow}"
kafka=4.1.1
jobs=$(getconf _NPROCESSORS_ONLN)
library_flags=(--disable-debug-symbols)
addon_flags=
# --quick leaves out optimisation: good for tests, but not for benchmarks. A run without it builds again.
if [[ "${1:-}" == --quick ]]; then
  library_flags+=(--disable-optimization)
  addon_flags=-O0
fi

build_client() {
  mkdir -p "$cache/rdkafka" && cd "$cache/rdkafka"
  [[ -n "$addon_flags" || ! -e unoptimised ]] && node -e "require('node-rdkafka')" 2>/dev/null && return
  rm -rf node_modules librdkafka unoptimised
  [[ -z "$addon_flags" ]] || touch unoptimised
  echo '{ "private": true }' >package.json
  npm install --ignore-scripts --no-audit --no-fund node-rdkafka@3
  # Its own install compiles the C library on one core, with optimisation, even if that is already built.
  # So the same sources are built here, once, and the add-on links to them as if they were the system's.
  local prefix="$PWD/librdkafka"
  cd node_modules/node-rdkafka/deps/librdkafka
  ./configure --prefix="$prefix" "${library_flags[@]}"
  make -j"$jobs" libs
  make install-subdirs
  cd ../..
  BUILD_LIBRDKAFKA=0 JOBS="$jobs" CXXFLAGS="-I$prefix/include/librdkafka $addon_flags" \
    LDFLAGS="-L$prefix/lib -Wl,-rpath,$prefix/lib" npm run install
  cd "$cache/rdkafka" && node -e "require('node-rdkafka')"
}

fetch_broker() {
  [[ -s "$cache/kafka-$kafka/classpath" ]] && return
  mkdir -p "$cache/kafka-$kafka" && cd "$cache/kafka-$kafka"
  cat >pom.xml <<POM
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>contraflow</groupId><artifactId>kafka</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>$kafka</version></dependency>
  </dependencies>
</project>
POM
  mvn -q -B org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath -Dmdep.outputFile=classpath
}

mkdir -p "$cache"
echo "Preparing node-rdkafka and Kafka $kafka in $cache; the first time takes a few minutes"
fetch_broker >"$cache/kafka.log" 2>&1 &
fetching=$!
build_client >"$cache/rdkafka.log" 2>&1 &
wait $! || { tail -30 "$cache/rdkafka.log"; exit 1; }
wait $fetching || { tail -30 "$cache/kafka.log"; exit 1; }
