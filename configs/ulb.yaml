# Two days of card payments from Worldline and ULB. The rows have no id and no entity.
name: ulb
files: [creditcard.csv]
label: Class
time: Time
time_unit: s
amount: Amount
labels_as_of: final
discovery: {enabled: false}
