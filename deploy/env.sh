# The environment of a cluster's nodes. A variable that is set already wins.
export APEXQ_HOME=${APEXQ_HOME:-$HOME/.apexq}              # programs
export APEXQ_SECRETS=${APEXQ_SECRETS:-$APEXQ_HOME/secrets} # generated on the head; see service.sh
export APEXQ_BIND=${APEXQ_BIND:-127.0.0.1}                 # of the dashboard, its curves, Redis and Prometheus
export APEXQ_WATCHED=${APEXQ_WATCHED:-$APEXQ_HOME/watched} # links to the runs that the dashboard shows
export APEXQ_REDIS_URL=${APEXQ_REDIS_URL-redis://127.0.0.1:6380} # Ray has Redis's usual port
export APEXQ_REDIS_PASSWORD_FILE=${APEXQ_REDIS_PASSWORD_FILE:-$APEXQ_SECRETS/redis_password}
if [ -r "$APEXQ_SECRETS/wandb_key" ]; then export WANDB_API_KEY=${WANDB_API_KEY:-$(<"$APEXQ_SECRETS/wandb_key")}; fi
export PATH=$APEXQ_HOME/env/bin:$APEXQ_HOME/bin:$PATH

export RAY_USAGE_STATS_ENABLED=0
export RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ # a head posts one report even when they are off
export RAY_worker_niceness=0                          # at Ray's 15, any other busy program all but stops a run
export RAY_JOB_STOP_WAIT_TIME_S=60                    # time for a job to save
# The Metrics tab embeds what answers on port 3000: the page of curves or, where it is installed, Grafana.
export RAY_GRAFANA_DEFAULT_DASHBOARD_UID=apexq
export RAY_GRAFANA_HOST=${RAY_GRAFANA_HOST:-http://127.0.0.1:3000}
export RAY_GRAFANA_IFRAME_HOST=${RAY_GRAFANA_IFRAME_HOST:-http://127.0.0.1:3000} # as the browser reaches it
export RAY_PROMETHEUS_HOST=${RAY_PROMETHEUS_HOST:-http://127.0.0.1:9090}
