"""One simulated set of payments, written as different systems would export it.

Each function writes into a folder and returns the source. Every name and number is made up.
"""

from functools import cache

import numpy as np
import pandas as pd

from gpufraud.data.simulate import simulate_handbook

FIRST = np.array(["Zebedee", "Ottoline", "Quirin", "Ysolde", "Jörgmund"])
LAST = np.array(["Xylander", "Vandersloot", "Okonkwoye", "Brzęczy", "Müllerstein"])
STREET = "Quaggaway"
CARD_PREFIX = "45320151"
SIZE = {"days": 45, "customers": 25}


@cache
def _payments(days, customers):
    frame = simulate_handbook(days, customers, 10 * customers, seed=1).to_pandas()
    frame.columns = ["id", "time", "who", "shop", "amount", "fraud"]
    who = frame.who.to_numpy().astype("int64")
    return frame.assign(
        time=frame.time.astype("datetime64[s]"),
        amount=frame.amount.round(2),
        fraud=(frame.fraud | (frame.id % 61 == 0)).astype(int),
        card=[f"{CARD_PREFIX}{n * 7919 + 10**7}{'123' * (n % 4 == 0)}" for n in who.tolist()],
        first=FIRST[who % 5],
        last=LAST[who // 5 % 4 + (who // 5 % 4 == 3)],
        street=[f"{n + 1} {STREET}, Apt. {n % 9}" for n in who.tolist()],
    )


def payments():
    return _payments(**SIZE).copy()


def _of(key, *choices):
    return np.array(choices)[np.asarray(key) % len(choices)]


def _saved(columns, path, **options):
    pd.DataFrame(columns).to_csv(path, **{"index": False} | options)
    return path


def processor(folder):
    """Newest first, with the disputes in a file of their own."""
    p = payments()[::-1]
    ids = "ch_3N" + p.id.map("{:08x}".format)
    lost = p[p.fraud == 1]
    disputes = {
        "id": "dp_" + lost.id.astype(str),
        "Charge ID": ids[lost.index],
        "Dispute Created (UTC)": lost.time + pd.to_timedelta(2 + lost.id % 9, "D"),
        "Charge Created (UTC)": lost.time,
        "Dispute Amount": lost.amount,
        "Reason": "fraudulent",
        "Due By (UTC)": lost.time + pd.Timedelta(days=30),
    }
    _saved(disputes, folder / "disputes.csv")
    columns = {
        "id": ids,
        "Created date (UTC)": p.time,
        "Amount": p.amount,
        "Amount Refunded": p.amount * (p.id % 50 == 0),
        "Currency": "usd",
        "Description": 'Order "' + p.id.astype(str) + '",\nweb shop',
        "Status": np.where(p.fraud, "Disputed", "Paid"),
        "Card Fingerprint": "fp" + p.who.map("{:06X}".format),
        "Card Last4": p.who.map("{:04}".format),
        "Card Name": p["first"] + " " + p["last"],
        "Card Address Line1": p.street,
        "Customer Email": p["first"] + "." + p["last"] + p.who.astype(str) + "@example.com",
        "store (metadata)": "s" + p.shop.astype(str),
        "Disputed Amount": p.amount.where(p.fraud == 1),
    }
    return _saved(columns, folder / "unified_payments.csv")


def ledger(folder):
    """A report with a title and a total, American dates and accounting amounts."""
    p = payments()
    money = (p.amount * 10).map("${:,.2f}".format)
    columns = {
        "Reference No": p.id.map("{:010}".format),
        "Trans Date": p.time.dt.strftime("%m/%d/%Y"),
        "Trans Time": p.time.dt.strftime("%I:%M:%S %p"),
        "Post Date": (p.time + pd.Timedelta(days=2)).dt.strftime("%m/%d/%Y"),
        "Card Number": p.card.where(p.id % 97 > 0),
        "Cardholder Name": p["last"] + ", " + p["first"],
        "Account Opened": (p.time.min() - pd.to_timedelta(p.who * 37, "D")).dt.strftime("%m/%d/%Y"),
        "Merchant": "SHOP #" + p.shop.astype(str),
        "MCC": _of(p.shop, "0742", "5411", "5812", "5999"),
        "Billing Amount": money.where(p.id % 40 > 0, "(" + money + ")"),
        "Running Balance": p.amount.groupby(p.who).cumsum().round(2),
        "Fraud Ind": np.where(p.fraud, "Y", "N"),
    }
    rows = pd.DataFrame(columns).to_csv(index=False, lineterminator="\r\n")
    path = folder / "Card Ledger 2018.csv"
    path.write_bytes(f"Card activity\r\nRun by: ops\r\n\r\n{rows}Total,{len(p)}\r\n".encode())
    return path


def mobile_money(folder):
    p = payments()
    columns = {
        "TransactionId": "TransactionId_" + p.id.astype(str),
        "sender_msisdn": "+2547" + p.who.map("{:08}".format),
        "receiver_msisdn": "07" + p.shop.map("{:08}".format),
        "ChannelId": _of(p.id, "USSD", "APP", "AGENT"),
        "amount_ugx": (p.amount * 3700).round().astype("int64"),
        "fee_amount": 500,
        "initiated_at": p.time.astype("int64") * 1000,
        "completed_at": p.time.astype("int64") * 1000 + 900,
        "sender_balance_after": p.id % 977 * 1000,
        "FraudResult": np.where(p.fraud, "fraud", "legit"),
    }
    return _saved(columns, folder / "transfers.tsv.gz", sep="\t")


def _german():
    p = payments()
    return p, {
        "Belegnummer": p.id + 100_000,
        "Buchungsdatum": p.time.dt.date,
        "Uhrzeit": p.time.dt.time,
        "Kartennummer": p.card,
        "Karteninhaber": p["first"] + " " + p["last"],
        "Straße": p.street,
        "Geschlecht": _of(p.who, "w", "m"),
        "Händler": _of(p.shop, "Bäckerei ", "Café ") + p.shop.astype(str),
        "Betrag (€)": (p.amount * 10).round(2),
        "Betrug": np.where(p.fraud, "WAHR", "FALSCH"),
    }


def european_workbook(folder):
    with pd.ExcelWriter(folder / "Umsätze.xlsx", engine="xlsxwriter") as book:
        pd.DataFrame({"Hinweis": ["vertraulich"]}).to_excel(book, sheet_name="Info")
        pd.DataFrame(_german()[1]).to_excel(book, sheet_name="Daten", index=False, startrow=2)
        book.sheets["Daten"].write(0, 0, "Kartenumsätze 2018")
    return folder / "Umsätze.xlsx"


def european_csv(folder):
    p, columns = _german()
    money = columns["Betrag (€)"].map("{:,.2f} €".format).str.translate(str.maketrans(",.", ".,"))
    columns |= {"Buchungsdatum": p.time.dt.strftime("%d.%m.%Y"), "Betrag (€)": money}
    return _saved(columns, folder / "Umsätze.csv", sep=";", encoding="cp1252")


def parquet_folder(folder):
    import pyarrow as pa
    import pyarrow.parquet as parquet

    p = payments()
    columns = {
        "payment_id": p.id.astype("int64") + 2**60,
        "event_date": p.time.dt.date,
        "created_at": p.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").dt.as_unit("ns"),
        "updated_at": p.time + pd.to_timedelta(p.fraud * 20, "D"),
        "user_id": p.who,
        "merchant": [{"id": shop, "country": "JP"} for shop in p.shop],
        "tags": [["web"]] * len(p),
        "amount": pa.array(p.amount.map("{:.2f}".format)).cast(pa.decimal128(12, 2)),
        "is_chargeback": p.fraud == 1,
        "month": p.time.dt.strftime("%Y-%m"),
    }
    parquet.write_to_dataset(pa.table(columns), folder / "warehouse", partition_cols=["month"])
    (folder / "warehouse" / "_SUCCESS").touch()
    return folder / "warehouse"


def sparkov(folder):
    p = payments()
    columns = {
        "trans_date_trans_time": p.time,
        "cc_num": p.card,
        "merchant": "fraud_Shop, " + p.shop.astype(str),
        "category": _of(p.shop, "misc_net", "grocery_pos", "travel"),
        "amt": p.amount,
        **{name: p[name] for name in ("first", "last", "street")},
        "gender": _of(p.who, "F", "M"),
        "zip": p.who * 997 % 99_000 + 1000,
        "lat": 30 + p.who % 170 / 10,
        "long": -90 + p.who % 130 / 10,
        "dob": _of(p.who, "1988-03-09", "1962-01-19"),
        "trans_num": p.id.map("{:032x}".format),
        "unix_time": p.time.astype("int64") - 220_838_400,
        "is_fraud": p.fraud,
    }
    return _saved(columns, folder / "fraudTrain.csv", index=True)


def paysim(folder):
    p = payments()
    before = (p.id % 991 * 100.5).round(2)
    columns = {
        "step": (p.time - p.time.min()) // pd.Timedelta(hours=1) * 3 // 10 + 1,
        "type": _of(p.id, "PAYMENT", "TRANSFER", "CASH_OUT"),
        "amount": (p.amount * 1000).round(2).astype(str).where(p.id % 500 > 0, "1.0E7"),
        "nameOrig": "C" + (p.id * 31 + 10**8).astype(str),
        "oldbalanceOrg": before,
        "newbalanceOrig": before * (1 - p.fraud),
        "nameDest": "M" + p.shop.astype(str),
        "isFraud": p.fraud,
        "isFlaggedFraud": p.fraud * (p.id % 20 == 0),
    }
    return _saved(columns, folder / "PS_20174392719_log.csv")


def banksim(folder):
    p = payments()
    quoted = {
        "customer": "C" + p.who.astype(str),
        "age": _of(p.who, "2", "3", "U"),
        "gender": _of(p.who, "F", "M", "E"),
        "zipcodeOri": "28007",
        "merchant": "M" + p.shop.astype(str),
        "category": _of(p.shop, "es_transportation", "es_health"),
    }
    columns = {
        "step": (p.time - p.time.min()).dt.days,
        **("'" + pd.DataFrame(quoted) + "'"),
        "amount": p.amount,
        "fraud": p.fraud,
    }
    return _saved(columns, folder / "bs140513_032310.csv")


def tabformer(folder):
    p = payments().sort_values(["who", "time"])
    columns = {
        "User": p.who,
        "Card": p.id % 2,
        "Year": p.time.dt.year,
        "Month": p.time.dt.month,
        "Day": p.time.dt.day,
        "Time": p.time.dt.strftime("%H:%M"),
        "Amount": (p.amount * np.where(p.id % 30, 1, -1)).map("${:.2f}".format),
        "Use Chip": _of(p.id, "Swipe Transaction", "Online Transaction"),
        "Merchant Name": (p.shop.astype("int64") + 1) * 727_612_092_139_916_043,
        "Zip": (p.shop * 7.0 + 1000).where(p.id % 2 == 0),
        "MCC": _of(p.shop, 5300, 5411),
        "Errors?": np.where(p.id % 60, None, "Bad PIN,Insufficient Balance"),
        "Is Fraud?": np.where(p.fraud, "Yes", "No"),
    }
    return _saved(columns, folder / "card_transaction.v1.csv")
