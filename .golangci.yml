version: "2"

run:
  relative-path-mode: gomod

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    # In the order hal, arm, quant, store, firmware, agent, a folder imports only those before it.
    depguard:
      rules:
        hal:
          files: ["${base-path}/hal/**"]
          deny:
            - {pkg: github.com/pipit/pipit/arm, desc: arm comes after hal}
            - {pkg: github.com/pipit/pipit/quant, desc: quant comes after hal}
            - {pkg: github.com/pipit/pipit/store, desc: store comes after hal}
            - {pkg: github.com/pipit/pipit/firmware, desc: firmware comes after hal}
            - {pkg: github.com/pipit/pipit/agent, desc: agent comes after hal}
        arm:
          files: ["${base-path}/arm/**"]
          deny:
            - {pkg: github.com/pipit/pipit/quant, desc: quant comes after arm}
            - {pkg: github.com/pipit/pipit/store, desc: store comes after arm}
            - {pkg: github.com/pipit/pipit/firmware, desc: firmware comes after arm}
            - {pkg: github.com/pipit/pipit/agent, desc: agent comes after arm}
        quant:
          files: ["${base-path}/quant/**"]
          deny:
            - {pkg: github.com/pipit/pipit/store, desc: store comes after quant}
            - {pkg: github.com/pipit/pipit/firmware, desc: firmware comes after quant}
            - {pkg: github.com/pipit/pipit/agent, desc: agent comes after quant}
            - {pkg: database/sql, desc: quant knows nothing of storage}
            - {pkg: github.com/eclipse/paho.mqtt.golang, desc: quant knows nothing of MQTT}
        store:
          files: ["${base-path}/store/**"]
          deny:
            - {pkg: github.com/pipit/pipit/firmware, desc: firmware comes after store}
            - {pkg: github.com/pipit/pipit/agent, desc: agent comes after store}
        firmware:
          files: ["${base-path}/firmware/**"]
          deny:
            - {pkg: github.com/pipit/pipit/agent, desc: agent comes after firmware}
    misspell:
      ignore-rules: [mosquitto]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: strict
    rules:
      # Block formats keep GGML's names, such as Q4_0, Q4_K and IQ4_XS.
      - linters: [revive, staticcheck]
        text: "(var-naming|ST1003): .*(Q[1-8]_[01K]|IQ4_(NL|XS))"
      - linters: [revive, staticcheck]
        text: "ALL_CAPS"
        source: "Q[1-8]_[01K]|IQ4_(NL|XS)"

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
