# Simulated card payments: nothing to download.
name: demo
simulate: {days: 120, customers: 400, terminals: 800}
label: TX_FRAUD
time: TX_DATETIME
id: TRANSACTION_ID
amount: TX_AMOUNT
label_delay: 7d
labels_as_of: final
entities: {customer: CUSTOMER_ID, terminal: TERMINAL_ID}
search: {budget: 15s}
