# A bank trains a credit model with a telecom and a shop, on made-up customers. See docs/deployment.md.
#
# Each party has three volumes: its folder with its key (NAME), its tables (NAME-data), and its certificate
# (NAME-public). Only the last is ever mounted by another party, and then read-only. The telecom and the shop
# never talk to each other, but each trusts the other's certificate and agrees to compute beside it.
name: secureboost

x-container: &container
  build: {context: .., dockerfile: deploy/Dockerfile}
  entrypoint: [sh, -ec]
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-key: &key
  <<: *container
  network_mode: none
  command:
    - |
      test -e party/party.toml || secureboost init party --name "$$NAME"
      cp party/identity.pem "public/$$NAME/"

x-passive: &passive
  <<: *container
  depends_on:
    tables: {condition: service_completed_successfully}
    bank-key: {condition: service_completed_successfully}
    telco-key: {condition: service_completed_successfully}
    shop-key: {condition: service_completed_successfully}
  command:
    - |
      secureboost trust party public/bank/identity.pem
      secureboost trust party "public/$$BESIDE/identity.pem"
      secureboost share party customers "data/$$NAME/$$NAME.csv" --id customer --with bank \
        --beside "$$BESIDE" --publish-names
      exec secureboost serve party --listen "$$LISTEN"
  healthcheck:
    test: [CMD-SHELL, secureboost health party --address "$$ITSELF"]
    interval: 10s
    timeout: 10s
    start_period: 2m

x-addresses: &addresses
  LISTEN: 0.0.0.0:7443
  ITSELF: 127.0.0.1:7443

x-active: &active
  <<: *container
  networks: [bank-telco, bank-shop]
  volumes:
    - bank:/work/party
    - bank-data:/work/data/bank:ro
    - telco-public:/work/public/telco:ro
    - shop-public:/work/public/shop:ro

services:
  # Stands in for three companies' own systems.
  tables:
    <<: *container
    network_mode: none
    volumes:
      - bank-data:/work/data/bank
      - telco-data:/work/data/telco
      - shop-data:/work/data/shop
    command:
      - |
        made=$$(mktemp -d)
        secureboost demo --files-only --out "$$made"
        for name in bank telco shop; do mv "$$made/data/$$name"*.csv "data/$$name/"; done

  bank-key:
    <<: *key
    environment: {NAME: bank}
    volumes:
      - bank:/work/party
      - bank-public:/work/public/bank

  telco-key:
    <<: *key
    environment: {NAME: telco}
    volumes:
      - telco:/work/party
      - telco-public:/work/public/telco

  shop-key:
    <<: *key
    environment: {NAME: shop}
    volumes:
      - shop:/work/party
      - shop-public:/work/public/shop

  telco:
    <<: *passive
    environment: {<<: *addresses, NAME: telco, BESIDE: shop}
    networks: [bank-telco]
    volumes:
      - telco:/work/party
      - telco-data:/work/data/telco:ro
      - shop-public:/work/public/shop:ro
      - bank-public:/work/public/bank:ro

  shop:
    <<: *passive
    environment: {<<: *addresses, NAME: shop, BESIDE: telco}
    networks: [bank-shop]
    volumes:
      - shop:/work/party
      - shop-data:/work/data/shop:ro
      - telco-public:/work/public/telco:ro
      - bank-public:/work/public/bank:ro

  train:
    <<: *active
    depends_on:
      telco: {condition: service_healthy}
      shop: {condition: service_healthy}
    environment:
      TELCO: telco:7443
      SHOP: shop:7443
      TREES: "25"
    command:
      - |
        # Every run counts against the peers' yearly quotas, so a restart trains nothing.
        if test -e party/models/credit/1.json; then exit 0; fi
        secureboost trust party public/telco/identity.pem --address "$$TELCO"
        secureboost trust party public/shop/identity.pem --address "$$SHOP"
        train="secureboost train party data/bank/bank.csv --id customer --label default --n-estimators $$TREES"
        $$train --model alone
        $$train --model credit --peer telco:customers --peer shop:customers

  predict:
    <<: *active
    depends_on:
      train: {condition: service_completed_successfully}
    command:
      - secureboost predict party data/bank/bank_test.csv --model credit --out party/predictions.csv

  report:
    <<: *active
    depends_on:
      predict: {condition: service_completed_successfully}
    command:
      - secureboost report party data/bank/bank_test.csv --model credit --out party/report.html

# The telecom and the shop share no network, and neither network leads outside.
networks:
  bank-telco: {internal: true}
  bank-shop: {internal: true}

volumes:
  bank:
  bank-data:
  bank-public:
  telco:
  telco-data:
  telco-public:
  shop:
  shop-data:
  shop-public:
