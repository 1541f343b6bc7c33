#!/usr/bin/env bash
# Runs a real OpenStack control plane (Zed, from Debian 12's packages) on
# loopback. The APIs, databases and workers are real; the hypervisor, disks
# and amphorae are not, so nothing boots and no packet is forwarded.
set -euo pipefail

usage() {
  cat >&2 <<END
usage: ${0##*/} install|up|down|reset|status

  install  install the packages (as root); starts nothing
  up       start whatever is not running; the first run also seeds the cloud
  down     stop the lab and keep its data
  reset    restart with the data as it was just after seeding
  status   list the processes; exits 0 only when the cloud is usable

  OPENSTACK_LAB_DIR   holds all state, and clouds.yaml (/var/tmp/openstack-lab)
  OPENSTACK_LAB_PORT  first of 14 consecutive TCP ports (15000); to change
                      it later, run down and delete the directory's data/
END
  exit 2
}

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
dir=$(realpath -m "${OPENSTACK_LAB_DIR:-/var/tmp/openstack-lab}")
port=${OPENSTACK_LAB_PORT:-15000}

declare -A ports
for name in keystone glance placement nova neutron cinder octavia rabbitmq erlang epmd swift{,-account,-container,-object}; do
  ports[$name]=$((port++))
done
password=lab-password
computes=(compute1 compute2 compute3)
databases=(keystone glance placement nova nova_api nova_cell0 neutron cinder octavia)
services=(mariadb epmd rabbitmq keystone placement glance neutron
  nova-{api,conductor,scheduler} "${computes[@]}"
  cinder-{api,scheduler,volume} octavia-{api,worker} swift)

# A bare environment keeps the caller's OS_* and proxy variables out.
bare=(env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8 HOME="$dir"
  PYTHONPATH="$here:$dir/etc" PYTHONDONTWRITEBYTECODE=1 PYTHONWARNINGS=ignore
  EVENTLET_NO_GREENDNS=yes OPENBLAS_NUM_THREADS=1 OS_PLACEMENT_CONFIG_DIR="$dir/etc"
  ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT="${ports[epmd]}"
  ERL_AFLAGS='-kernel inet_dist_use_interface {127,0,0,1}')
python=("${bare[@]}" /usr/bin/python3 -P -m)
db=(--no-defaults --socket="$dir/run/mariadb.sock")

# shellcheck source-path=SCRIPTDIR source=config.sh
source "$here/config.sh"

say() { echo "[${SECONDS}s] $*"; }
die() { echo "${0##*/}: $*" >&2; exit 1; }

# A pid file also holds the start time, so a recycled pid is never taken for ours.
started_at() { awk '$3 != "Z" { print $22 }' "/proc/$1/stat" 2>/dev/null; }

pid_of() {
  local pid since
  [[ -f $dir/run/$1.pid ]] && read -r pid since <"$dir/run/$1.pid" &&
    [[ -n $since && $(started_at "$pid") == "$since" ]] && echo "$pid"
}

start() { # NAME COMMAND...
  pid_of "$1" >/dev/null && return
  setsid "${@:2}" </dev/null >>"$dir/log/$1.log" 2>&1 &
  echo "$! $(started_at $!)" >"$dir/run/$1.pid"
  disown
}

start_python() { # NAME CONFIG ENTRY_POINT
  start "$1" "${python[@]}" lab.run "$3" --config-file "$dir/etc/$2.conf"
}

start_wsgi() { # NAME PROJECT APP_FACTORY
  start "$1" "${python[@]}" lab.run --serve "${ports[$2]}" "$3" --config-file "$dir/etc/$2.conf"
}

manage() { # PROJECT ENTRY_POINT ARG...
  "${python[@]}" lab.run "$2" --config-file "$dir/etc/$1.conf" "${@:3}" \
    >>"$dir/log/$1-manage.log" 2>&1 || die "see $dir/log/$1-manage.log"
}

cloud() { "${python[@]}" lab.cloud "$dir" "$@"; }

await() { # COMMAND...: retries it, giving up early if a service has died
  local deadline=$((SECONDS + 300)) name
  until "$@" >"$dir/log/await.log" 2>&1; do
    for name in "${services[@]}"; do
      [[ ! -f $dir/run/$name.pid ]] || pid_of "$name" >/dev/null ||
        die "$name exited; see $dir/log/$name.log"
    done
    ((SECONDS < deadline)) || die "timed out: $* ($(tail -1 "$dir/log/await.log"))"
    sleep 0.5
  done
}

listening() { local name; for name; do : <"/dev/tcp/127.0.0.1/${ports[$name]}" || return; done; }

start_database() {
  local options=(--no-defaults --datadir="$dir/data/mariadb" --user="$(id -un)"
    --innodb-file-per-table=0 --innodb-flush-log-at-trx-commit=0 --innodb-doublewrite=0
    --innodb-log-file-size=16M --debug-no-sync --character-set-server=utf8mb3)
  # InnoDB can recover from being killed only after one clean shutdown.
  if [[ ! -d $dir/data/mariadb ]]; then
    mkdir "$dir/data/mariadb"
    "${bare[@]}" mariadbd "${options[@]}" --bootstrap </dev/null >>"$dir/log/mariadb.log" 2>&1 ||
      die "see $dir/log/mariadb.log"
  fi
  # No accounts and no TCP: only the owner of run/ can reach the socket.
  start mariadb "${bare[@]}" mariadbd "${options[@]}" --skip-grant-tables \
    --skip-networking --socket="$dir/run/mariadb.sock" --max-connections=500
  await mariadb-admin "${db[@]}" ping
}

start_broker() {
  start epmd "${bare[@]}" epmd
  await listening epmd
  pid_of rabbitmq >/dev/null || rm -rf "$dir/data/rabbitmq"
  start rabbitmq "${bare[@]}" RABBITMQ_NODENAME=lab@localhost RABBITMQ_LOGS=- \
    RABBITMQ_DIST_PORT="${ports[erlang]}" RABBITMQ_CONF_ENV_FILE=/dev/null \
    RABBITMQ_CONFIG_FILE="$dir/etc/rabbitmq.conf" RABBITMQ_LOG_BASE="$dir/log" \
    RABBITMQ_MNESIA_BASE="$dir/data/rabbitmq" RABBITMQ_ENABLED_PLUGINS_FILE="$dir/etc/no-plugins" \
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='+S 1 +sbwt none +sbwtdcpu none +sbwtdio none' \
    /usr/lib/rabbitmq/bin/rabbitmq-server
}

create_schemas() {
  local name job jobs=() url=http://127.0.0.1:${ports[keystone]}/v3
  for name in "${databases[@]}"; do
    mariadb "${db[@]}" -e "DROP DATABASE IF EXISTS $name; CREATE DATABASE $name"
  done
  manage neutron neutron.db.migration.cli:main upgrade heads & jobs+=($!)
  {
    manage nova nova.cmd.manage:main api_db sync
    manage nova nova.cmd.manage:main cell_v2 map_cell0 --database_connection "$(db_url nova_cell0)"
    manage nova nova.cmd.manage:main cell_v2 create_cell --name cell1
    manage nova nova.cmd.manage:main db sync
  } & jobs+=($!)
  {
    manage keystone keystone.cmd.manage:main db_sync
    manage keystone keystone.cmd.manage:main bootstrap --bootstrap-password "$password" \
      --bootstrap-region-id RegionOne --bootstrap-{public,internal}-url="$url"
  } & jobs+=($!)
  manage glance glance.cmd.manage:main db sync & jobs+=($!)
  manage placement placement.cmd.manage:main db sync & jobs+=($!)
  manage cinder cinder.cmd.manage:main db sync & jobs+=($!)
  manage octavia octavia.db.migration.cli:main upgrade head & jobs+=($!)
  for job in "${jobs[@]}"; do wait "$job"; done
}

cmd_install() {
  local packages=(python3-{keystone,glance,placement,nova,neutron,cinder,octavia,swift}
    python3-{openstackclient,octaviaclient,pymysql,waitress}
    mariadb-server-core mariadb-client rabbitmq-server openssl)
  local policy=/usr/sbin/policy-rc.d deb had_broker=false
  [[ ! -x /usr/sbin/rabbitmq-server ]] || had_broker=true
  if [[ $(dpkg-query -Wf '${db:Status-Status}\n' "${packages[@]}" 2>&1 | sort -u) != installed ]]; then
    apt-get update -q
    (
      [[ ! -e $policy ]] || mv "$policy" "$policy.before-lab"
      trap 'rm -f $policy; [[ ! -e $policy.before-lab ]] || mv $policy.before-lab $policy' EXIT
      printf '#!/bin/sh\nexit 101\n' >"$policy" && chmod +x "$policy"
      DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends \
        -o DPkg::Lock::Timeout=600 -o Dpkg::Options::=--force-unsafe-io "${packages[@]}"
    )
    # The package also enables RabbitMQ for the next boot, on every address.
    if ! $had_broker && command -v systemctl >/dev/null; then
      systemctl disable rabbitmq-server.service epmd.service epmd.socket
    fi
  fi
  # The *-common packages hold the WSGI pipelines. They are only unpacked,
  # because installing them adds users, sudo rules and database prompts.
  if [[ ! -d $dir/dist ]]; then
    mkdir -p "$dir/dist.new"
    (cd "$dir/dist.new" && apt-get download -q -o APT::Sandbox::User="$(id -un)" {glance,nova,neutron,cinder}-common)
    for deb in "$dir"/dist.new/*.deb; do dpkg-deb -x "$deb" "$dir/dist.new"; done
    mv "$dir/dist.new" "$dir/dist"
  fi
  say installed
}

cmd_up() {
  [[ -d $dir/dist && -d /usr/lib/python3/dist-packages/swift ]] || die "run '${0##*/} install' first"
  local name seeded=$dir/data/seeded.sql
  umask 077
  mkdir -p "$dir"/{etc,log,run,data}
  cd "$dir"
  for name in "${services[@]}"; do pid_of "$name" >/dev/null || rm -f "$dir/run/$name.pid"; done
  [[ -f $seeded ]] || cmd_down # an interrupted first run starts over
  write_config

  start_broker
  start_database
  if [[ ! -f $seeded ]]; then
    say "creating the databases"
    create_schemas
  elif [[ ! -d $dir/data/mariadb/keystone ]]; then
    say "restoring the databases"
    mariadb "${db[@]}" <"$seeded"
  fi

  say "starting the services"
  start_wsgi keystone keystone keystone.server.wsgi:initialize_public_application
  start_wsgi placement placement placement.wsgi:init_application
  start_python glance glance glance.cmd.api:main
  await listening rabbitmq
  start_python neutron neutron neutron.cmd.eventlet.server:main
  start_python cinder-api cinder cinder.cmd.api:main
  start_python cinder-scheduler cinder cinder.cmd.scheduler:main
  start_python cinder-volume cinder cinder.cmd.volume:main
  await listening keystone placement
  cloud seed-catalog
  start swift "${python[@]}" lab.swift_servers "$dir"
  start_python nova-conductor nova nova.cmd.conductor:main
  start_python nova-scheduler nova nova.cmd.scheduler:main
  start_python nova-api nova nova.cmd.api_os_compute:main
  start_wsgi octavia-api octavia octavia.api.app:setup_app
  start_python octavia-worker octavia lab.octavia_worker:main
  await cloud consumed conductor
  for name in "${computes[@]}"; do start_python "$name" "$name" nova.cmd.compute:main; done
  await listening glance nova neutron cinder octavia swift
  await cloud check

  if [[ ! -f $seeded ]]; then
    say seeding
    manage nova nova.cmd.manage:main cell_v2 discover_hosts
    cloud seed
    mariadb-dump "${db[@]}" --single-transaction --databases "${databases[@]}" >"$seeded.new"
    mv "$seeded.new" "$seeded"
  fi
  say "ready: export OS_CLIENT_CONFIG_FILE=$dir/clouds.yaml OS_CLOUD=lab"
}

cmd_down() {
  local name pid
  # Each service leads its own process group. Only the database has anything
  # to save, so the others are not given time to drain.
  for name in $(printf '%s\n' "${services[@]}" | tac); do
    if pid=$(pid_of "$name"); then
      if [[ $name == mariadb ]]; then kill -TERM "$pid"; else kill -KILL -- "-$pid"; fi
      while pid_of "$name" >/dev/null; do sleep 0.05; done
    fi
    rm -f "$dir/run/$name.pid"
  done
}

cmd_reset() {
  cmd_down
  rm -rf "$dir"/log "$dir"/data/{mariadb,glance,nova,neutron,cinder,swift}
  cmd_up
}

cmd_status() {
  local name pid all=true
  for name in "${services[@]}"; do
    pid=$(pid_of "$name") || all=false
    printf '%-18s %s\n' "$name" "${pid:-stopped}"
  done
  $all && cloud check && echo "ready: $dir/clouds.yaml"
}

[[ $# == 1 && $1 =~ ^(install|up|down|reset|status)$ ]] || usage
"cmd_$1"
