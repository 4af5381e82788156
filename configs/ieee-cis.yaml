# Vesta's e-commerce payments, from Kaggle's IEEE-CIS Fraud Detection competition.
name: ieee-cis
files: [train_transaction.csv]
side_files: [{file: train_identity.csv}]
label: isFraud
time: TransactionDT
time_unit: s
id: TransactionID
amount: TransactionAmt
label_delay: 30d
labels_as_of: final
skip_absent: true  # some copies of the data have fewer columns

derived:
  minute_of_hour: minute
  hour_sin: sin(hour * 0.2617994)
  hour_cos: cos(hour * 0.2617994)
  minute_sin: sin(minute * 0.1047198)
  minute_cos: cos(minute * 0.1047198)
  amount_whole: floor(amount)
  amount_log: log1p(amount)
  card1_range: card1 // 1000
  card2_range: card2 // 10
  P_provider: email_provider(P_emaildomain)
  P_name: email_name(P_emaildomain)
  P_suffix: email_suffix(P_emaildomain)
  R_provider: email_provider(R_emaildomain)
  R_name: email_name(R_emaildomain)
  R_suffix: email_suffix(R_emaildomain)
  same_email: P_emaildomain == R_emaildomain
  device_maker: device_maker(DeviceInfo)
  device_version: extract(DeviceInfo, '/(\S+)')
  os: product_name(id_30)
  os_version: product_version(id_30)
  browser: product_name(id_31)
  browser_version: product_version(id_31)
  screen_width: number(extract(id_33, '(\d+)x'))
  screen_height: number(extract(id_33, 'x(\d+)'))
  # The D columns count days since an event. The event's date stays the same for one card.
  D1_date: day - D1
  D2_date: day - D2
  D3_date: day - D3
  D4_date: day - D4
  D5_date: day - D5
  D6_date: day - D6
  D7_date: day - D7
  D8_date: floor(day - D8)
  D10_date: day - D10
  D11_date: day - D11
  D12_date: day - D12
  D13_date: day - D13
  D14_date: day - D14
  D15_date: day - D15
  # The C columns count things tied to the card. How they compare says more than their size.
  C1_per_C13: C1 / (C13 + 1)
  C1_per_C14: C1 / (C14 + 0.5)
  C2_per_C1: C2 / (C1 + 0.5)
  C11_per_C1: C11 / (C1 + 0.5)
  C1_less_C14: C1 - C14
  C2_less_C14: C2 - C14
  C6_less_C9: C6 - C9
  V307_per_amount: V307 / amount
  V310_per_amount: V310 / amount
  V317_per_amount: V317 / amount

helpers:
  M1_true: (M1 == 'T') / (not missing(M1))
  M2_true: (M2 == 'T') / (not missing(M2))
  M3_true: (M3 == 'T') / (not missing(M3))
  M4_level: number(extract(M4, '\d'))
  M5_true: (M5 == 'T') / (not missing(M5))
  M6_true: (M6 == 'T') / (not missing(M6))
  M7_true: (M7 == 'T') / (not missing(M7))
  M8_true: (M8 == 'T') / (not missing(M8))
  M9_true: (M9 == 'T') / (not missing(M9))

# No column names the cardholder, so many keys each recognise some of them.
entities:
  cardholder: [card1, addr1, D1_date]
  card_email: [card1, addr1, P_emaildomain]
  card_details: [card1, addr1, P_emaildomain, card2, card3, card5, card6]
  card: [card1]
  card_address: [card1, addr1]
  card_product: [card1, addr1, ProductCD]
  card_amount: [card1, addr1, TransactionAmt]
  card_any_address_amount: [card1, TransactionAmt]
  card_recipient: [card1, R_emaildomain]
  card_C1: [card1, addr1, C1]
  card_C1_C2: [card1, addr1, C1, C2]
  card_C5_C9: [card1, addr1, C5, C9]
  card_C13: [card1, addr1, C13]
  card_C14: [card1, addr1, C14]
  card_counts: [card1, addr1, C1, C2, C6, C9, C11, C14]
  card_any_address_counts: [card1, C1, C2, C11]
  card_recipient_C5: [card1, addr1, R_emaildomain, C5]
  card_recipient_V19: [card1, addr1, R_emaildomain, V19]
  card_C2_V19: [card1, addr1, C2, V19]
  card_V310: [card1, addr1, V310]
  card_V313: [card1, addr1, V313]
  card_device: [card1, DeviceInfo]
  card_network: [card1, id_19, id_20]
  card_session: [card1, R_emaildomain, DeviceInfo, id_19, id_20]
  network: [id_19, id_20]
  device: [DeviceInfo, id_19, id_20]
  network_19: [id_19]
  network_20: [id_20]

history:
  - {of: label, stats: mean}
  - {of: label, by: cardholder, stats: [count, since_last]}
  # Where every key fails, a cardholder's payments still agree in most of these.
  - of: label
    by: [card, card_address]
    stats: [fraud_likeness, fraud_mismatch, legit_mismatch]
    comparing:
      [TransactionAmt, ProductCD, addr1, P_emaildomain, R_emaildomain, D1_date, id_17, id_20,
       C1, C5, C6, C9, C11, C13, C14, V13, V19, V306]
  # Most cardholders are new since training, so frozen tables cannot describe them.
  - {by: cardholder, stats: [count, since_last]}
  - {of: [amount, D4, D9, D10, D11, D15], by: cardholder, stats: [mean, std]}
  - of: &counts_and_matches
      [C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13, C14,
       M1_true, M2_true, M3_true, M4_level, M5_true, M6_true, M7_true, M8_true, M9_true]
    by: cardholder
    stats: mean
  - {of: &varied [P_emaildomain, dist1, id_02, amount_cents], by: cardholder, stats: distinct}

frequencies:
  - card1
  - card2
  - card3
  - card5
  - addr1
  - addr2
  - cardholder
  - card_details
  - [card1_range, card2_range, card3, card5, card6]
  - [card1, card2, card3, card5, card6]
  - [card1, addr1]
  - [card2, addr1]
  - [card3, addr1]
  - [card5, addr1]
  - [card6, addr1]
  - [ProductCD, addr1]
  - [card1, addr2]
  - [card2, addr2]
  - [card3, addr2]
  - [card5, addr2]
  - [card6, addr2]
  - [ProductCD, addr2]
  - [card1, ProductCD]
  - [card2, ProductCD]
  - [card5, ProductCD]
  - [card6, ProductCD]
  - [addr1, P_emaildomain]
  - [card1, P_emaildomain]
  - [card1, addr1, P_emaildomain]

aggregates:
  - {of: [amount, C1, C13], by: [card, card_address], stats: [mean, std]}
  - of: [amount, D4, D9, D10, D11, D15]
    by: &groups [card, card_address, card_email, card_details]
    stats: [mean, std]
  - {of: *counts_and_matches, by: *groups, stats: mean}
  - {of: *varied, by: *groups, stats: distinct}
