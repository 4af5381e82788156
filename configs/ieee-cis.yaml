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
skip_absent: true  # copies of the data differ in their columns
entities:
  card: card1
  card_address: [card1, addr1]
  card_product: [card1, addr1, ProductCD]
  card_amount: [card1, addr1, TransactionAmt]
  card_counts: [card1, addr1, C1, C2]
  card_recipient: [card1, R_emaildomain]
  network: [id_19, id_20]
  device: [DeviceInfo, id_19, id_20]
keep: card1
