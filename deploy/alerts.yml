groups:
  - name: agnosia
    rules:
      # Known images alone stay under the promised rate. Raise the 0.1 by the share of unknown
      # images that your traffic normally has.
      - alert: AgnosiaUnknownsRising
        expr: |
          sum by (job, model) (rate(agnosia_verdicts_total{verdict="unknown"}[30m]))
            / sum by (job, model) (rate(agnosia_verdicts_total[30m]))
            > max by (job, model) (agnosia_max_false_reject) + 0.1
          and sum by (job, model) (increase(agnosia_verdicts_total[30m])) > 100
        for: 15m
        annotations:
          summary: "{{ $labels.model }} finds far more images unknown than its calibration expects. The inputs may have drifted."
