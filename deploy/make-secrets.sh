#!/bin/sh
# make-secrets.sh NAME...: adds to ./secrets whatever the containers lack, and replaces nothing.
# Callers reach the gateway, the registry and the HL7 listener under each NAME.
set -eu
: "${1:?give the name that callers will use, such as nephron.example.org}"
backends="simulation ann-gfr-estimator ckd-outcomes-estimator equations-estimator
  fitted-estimator formula-estimator panel-egfr-estimator phosphate-estimator pk-rrf-estimator
  progres-ckd-estimator"

# A file is mounted with its own mode, so each must be readable by the containers' users.
# The folder keeps this machine's other users out.
install -d -m 700 secrets
cd secrets

# Each has its own key, so that a plugin's service cannot pose as the gateway or the registry.
certify() {
  stem=$1
  shift
  for name; do set -- "$@" --host "$name" && shift; done
  nephron secrets authority "$@" >/dev/null
  if [ ! -e "$stem.crt" ]; then
    install -m 644 authority/server.key "$stem.key"
    install -m 644 authority/server.crt "$stem.crt"
  fi
  rm authority/server.*
}
rm -f authority/server.*
certify gateway gateway "$@"
certify registry registry "$@"
certify labfeed labfeed "$@"
certify backend $backends

[ -e ca.crt ] || install -m 644 authority/ca.crt .
for file in authority/*_*; do
  [ -e "${file#*/}" ] || install -m 644 "$file" .
  rm "$file"
done
