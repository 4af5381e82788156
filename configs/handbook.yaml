# The Fraud Detection Handbook's simulated card payments, or `gpufraud simulate --out FOLDER`.
name: handbook
files: [transactions.parquet]
label: TX_FRAUD
time: TX_DATETIME
id: TRANSACTION_ID
amount: TX_AMOUNT
label_delay: 7d
labels_as_of: final
entities: {customer: CUSTOMER_ID, terminal: TERMINAL_ID}
