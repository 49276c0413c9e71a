version: "2"

run:
  build-tags: [integration, node, jvm, autoscaler, karpenter, argo, release, storm, moto]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gochecknoinits
    - lll
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    lll: {line-length: 140, tab-width: 4}
    staticcheck:
      # The defaults, without the quick fixes, which are matters of taste.
      checks: [all, -QF*, -ST1000, -ST1003, -ST1016, -ST1020, -ST1021, -ST1022]
    depguard:
      # Imports point one way: cmd, then agent, then imds, drain and cgroup, which know nothing of each other.
      rules:
        below-agent:
          files: ["${base-path}/imds/**", "${base-path}/drain/**", "${base-path}/cgroup/**", "${base-path}/internal/**"]
          deny:
            - {pkg: github.com/nodesteward/nodesteward/agent, desc: only cmd may import the agent}
        leaves:
          files: ["${base-path}/imds/**", "${base-path}/drain/**", "${base-path}/cgroup/**", "!$test"]
          deny:
            - {pkg: github.com/nodesteward/nodesteward/imds, desc: the agent wires the leaves together}
            - {pkg: github.com/nodesteward/nodesteward/drain, desc: the agent wires the leaves together}
            - {pkg: github.com/nodesteward/nodesteward/cgroup, desc: the agent wires the leaves together}
        sampler:
          files: ["${base-path}/cgroup/**", "${base-path}/internal/host/**", "${base-path}/internal/amount/**"]
          deny:
            - {pkg: github.com/nodesteward/nodesteward/internal/throttling, desc: throttling imports the sampler}
        pure-decision:
          files: ["${base-path}/internal/departure/**", "!$test"]
          list-mode: strict
          allow: [$gostd]
        kube:
          files: ["${base-path}/internal/kube/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/nodesteward/nodesteward/internal/retry
            - github.com/nodesteward/nodesteward/internal/wake
          deny:
            - {pkg: github.com/nodesteward/nodesteward/, desc: kube lies below all that uses it}
        workload:
          files: ["${base-path}/internal/workload/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/nodesteward/nodesteward/internal/departure
            - github.com/nodesteward/nodesteward/internal/kube
            - github.com/nodesteward/nodesteward/internal/retry
            - github.com/nodesteward/nodesteward/internal/wake
          deny:
            - {pkg: github.com/nodesteward/nodesteward/, desc: workload lies below all that asks about pods}
        lifespan:
          files: ["${base-path}/internal/lifespan/**", "!$test"]
          deny:
            - {pkg: github.com/nodesteward/nodesteward/internal/eviction, desc: eviction imports lifespan}
        cgroup:
          files: ["${base-path}/cgroup/**", "!$test"]
          deny:
            - {pkg: github.com/nodesteward/nodesteward/internal/throttling, desc: throttling imports cgroup}
        commands:
          files: ["!$test", "!${base-path}/cmd/**", "!${base-path}/tools/**", "!${base-path}/test/**"]
          deny:
            - {pkg: github.com/nodesteward/nodesteward/internal/command/, desc: only cmd imports a command; what two share goes below them}
        no-cloud:
          files: ["${base-path}/drain/**", "${base-path}/internal/eviction/**", "${base-path}/internal/cloud/*.go", "!$test"]
          deny:
            - {pkg: github.com/nodesteward/nodesteward/internal/cloud/, desc: the drain knows a cloud only through cloud.Provider}
        product:
          files: ["!$test", "!${base-path}/tools/**", "!${base-path}/test/**"]
          deny:
            - {pkg: github.com/nodesteward/nodesteward/test/lab, desc: the lab is not shipped}
            - {pkg: k8s.io/client-go/kubernetes, desc: each generated client links every API group; use internal/kube}
            - {pkg: k8s.io/client-go/informers, desc: informer factories link every API group}
  exclusions:
    presets: [std-error-handling, common-false-positives]
    rules:
      # A table of cases reads best with one case on each line.
      - {path: '_test\.go$|^test/|^tools/', linters: [lll]}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/nodesteward/nodesteward]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
