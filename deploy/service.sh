#!/usr/bin/env bash
# The services of a cluster, for the `ray up` files, docker compose and KubeRay alike.
#   secrets                      generate Redis's password, and Ray's token if RAY_AUTH_TOKEN_PATH names it
#   redis | prometheus | curves  run one in the foreground; curves is what the dashboard's Metrics tab embeds
#   monitoring                   start those three in the background, or start them anew
#   stop-monitoring              end them
#   head | worker [FLAG ...]     `ray start`
#   serve-head [FLAG ...]        a head in the foreground, whose jobs save before it stops
#   job RUN GAME [KEY=VALUE ...] train, or resume if the folder RUN holds a run
#   at-boot                      have cron run `boot` when this head is started again
#   boot                         repeat the head's start commands of the last `ray up`
#   power-off [SECONDS]          shut this worker down once it has been without Ray for that long
set -euo pipefail
deploy=$(cd "$(dirname "$0")" && pwd)
source "$deploy/env.sh"
data=${APEXQ_DATA:-$APEXQ_HOME/data}
token=${RAY_AUTH_TOKEN_PATH:-$HOME/.ray/auth_token}
command=$1 && shift

generate() {
  [ -s "$1" ] && return
  (umask 077 && mkdir -p "$(dirname "$1")" && python -c 'import secrets; print(secrets.token_hex(32), end="")' >"$1")
}

case $command in
secrets)
  generate "$APEXQ_REDIS_PASSWORD_FILE"
  [ -z "${RAY_AUTH_TOKEN_PATH:-}" ] || generate "$token"
  ;;
redis) # The password goes through a pipe: a command line would show it to every user.
  exec redis-server - --bind "$APEXQ_BIND" --port 6380 --save '' < <(echo "requirepass $(<"$APEXQ_REDIS_PASSWORD_FILE")")
  ;;
prometheus)
  mkdir -p "$data/prometheus"
  sed "s/127.0.0.1:8265/${APEXQ_HEAD:-127.0.0.1}:8265/" "$deploy/prometheus.yml" >"$data/prometheus.yml"
  ln -sfn "$token" "$data/auth_token"
  cd "$data"
  exec prometheus --config.file="$data/prometheus.yml" --storage.tsdb.path="$data/prometheus" \
    --web.listen-address="$APEXQ_BIND:9090"
  ;;
curves)
  if [ ! -x "$APEXQ_HOME/grafana/bin/grafana" ]; then
    exec python -m apexq.monitoring.live_server "$APEXQ_WATCHED" --host "$APEXQ_BIND"
  fi
  export GF_PATHS_PROVISIONING=$deploy/grafana GF_PATHS_DATA=$data/grafana GF_SERVER_HTTP_ADDR=$APEXQ_BIND
  exec "$APEXQ_HOME/grafana/bin/grafana" server --homepath "$APEXQ_HOME/grafana" --config "$deploy/grafana/grafana.ini"
  ;;
monitoring | stop-monitoring)
  bash "$0" secrets
  mkdir -p "$data"
  for service in redis prometheus curves; do
    # A service holds its lock for as long as it lives, so a process id that was reused is never signalled.
    lock=$data/${service/curves/grafana}.lock # one for whichever of the two has the port
    flock -n "$lock" true || { kill "$(<"$lock")" && flock -w 30 "$lock" true; }
    [ "$command" = monitoring ] || continue
    setsid flock -F "$lock" bash -c 'echo $$ >"$0" && exec bash "$@"' "$lock" "$0" $service \
      >"$data/$service.log" 2>&1 </dev/null &
  done
  ;;
head)
  # Without this file, which `ray up` writes, a head asks the cloud metadata services where it runs.
  [ -e ~/ray_bootstrap_config.yaml ] || echo '{}' >~/ray_bootstrap_config.yaml
  ulimit -n 65536 2>/dev/null || ulimit -n hard
  if [ -n "${APEXQ_HEAD_CPUS:-}" ] && [ -n "${RAY_OVERRIDE_RESOURCES:-}" ]; then # the launcher's, which would win
    RAY_OVERRIDE_RESOURCES=$(sed -E "s/(\"CPU\": *)[0-9.]+/\1$APEXQ_HEAD_CPUS/" <<<"$RAY_OVERRIDE_RESOURCES")
  fi
  # The learner and the replay take no Ray CPUs. With none on offer here, actors go to the workers.
  exec ray start --head --port=6379 --dashboard-host="$APEXQ_BIND" --disable-usage-stats \
    --num-cpus="${APEXQ_HEAD_CPUS:-0}" "$@"
  ;;
worker)
  ulimit -n 65536 2>/dev/null || ulimit -n hard
  exec ray start --address="${APEXQ_HEAD:-$RAY_HEAD_IP}:6379" --disable-usage-stats "$@"
  ;;
serve-head)
  bash "$0" head --block "$@" &
  head=$!
  trap 'python "$deploy/stop_jobs.py" || true; kill $head; wait $head || true; exit 0' TERM INT
  wait $head
  ;;
job)
  exec apexq train --out "$1" --resume "${@:2}"
  ;;
at-boot) # The launcher tells Ray of its node through these variables.
  mkdir -p "$data"
  for name in ${!RAY_@} ${!SSH_CONNECTION@}; do [ "$name" = RAY_AUTH_TOKEN ] || declare -p "$name"; done >"$data/boot.env"
  line="@reboot bash '$deploy/service.sh' boot >'$data/boot.log' 2>&1"
  others=$(crontab -l 2>/dev/null | grep -vxF "$line" || true)
  printf '%s\n%s\n' "$others" "$line" | crontab -
  ;;
boot)
  source "$data/boot.env"
  commands=$(python -c 'import sys, yaml; print(*yaml.safe_load(sys.stdin)["head_start_ray_commands"], sep="\n")' \
    <~/ray_bootstrap_config.yaml)
  until bash -ec "$commands"; do sleep 30; done # the network or the store may not be up yet
  ;;
power-off) # A worker's Ray ends when its head is gone, and then no autoscaler is left to end the bill.
  mkdir -p "$data"
  setsid flock -n "$data/power-off.lock" bash -c \
    'while sleep "$0"; pgrep -x raylet || { sleep "$0"; pgrep -x raylet; }; do :; done; sudo poweroff' \
    $((${1:-600} / 2)) &>/dev/null </dev/null &
  ;;
*)
  echo "unknown service: $command" >&2
  exit 2
  ;;
esac
