name: stays
version: "1.0"
profile: stays
flags:
  send_anonymous_usage_stats: false
models:
  stays:
    +materialized: table
