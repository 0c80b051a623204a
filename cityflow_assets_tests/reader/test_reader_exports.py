"""Each known export, on made-up rows, and layouts of the user's own."""

from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from cityflow_assets.core.errors import BadData, CityFlowError
from cityflow_assets.reader.stage import stage
from cityflow_assets_tests.reader.shipped import orders, shipped_layout, staged_rows, written

SHOPIFY = [
    "Name,Financial Status,Paid at,Currency,Subtotal,Total,Created at,Lineitem quantity,Lineitem price,Location,Id",
    "#1,paid,2024-06-01 08:00:00 -0700,USD,28.00,30.00,2024-05-31 22:30:00 -0700,1,20.00,,901",
    "#1,,,,,,2024-05-31 22:30:00 -0700,1,8.00,,",
    "#2,paid,,USD,5.00,5.00,2024-06-01 09:00:00 -0700,1,5.00,Market,902",
]
AMAZON = "date/time,settlement id,type,order id,marketplace,product sales,promotional rebates"
STRIPE_ABROAD = [
    "id,Created (UTC),Amount,Amount Refunded,Currency,"
    "Converted Amount,Converted Amount Refunded,Converted Currency,Status",
    "ch_1,2024-03-01 15:00,100.00,0.00,usd,100.00,0.00,usd,Paid",
    "ch_2,2024-03-01 16:00,50.00,10.00,eur,55.00,11.00,usd,Paid",
]
RETAIL = {
    "Shopify orders": (
        SHOPIFY,
        ["2024-05-31|#1 (901)|web|30.0", "not counted: a further line of its order", "2024-06-01|#2 (902)|Market|5.0"],
    ),
    "Square items": (
        [
            "Date,Time,Time Zone,Item,Qty,Gross Sales,Discounts,Net Sales,Tax,Transaction ID,Event Type,Location",
            "2024-03-01,23:00:00,Pacific Time (US & Canada),Tea,2.0,$8.00,-$1.00,$7.00,$0.50,aB1,Payment,Pier",
            "2024-03-02,09:00:00,Pacific Time (US & Canada),Tea,-1.0,-$4.00,$0.00,-$4.00,-$0.25,aB2,Refund,Pier",
        ],
        ["2024-03-01|aB1|Pier|7.0", "2024-03-02|aB2|Pier|-4.0"],
    ),
    "Square transactions": (
        [
            "Date,Time,Gross Sales,Net Sales,Tip,Total Collected,Net Total,Transaction ID,Location,Deposit Date",
            '2024-03-01,09:00:00,"$1,208.00","$1,200.00",$5.00,"$1,205.00","$1,170.00",aB1,Pier,2024-03-04',
        ],
        ["2024-03-01|aB1|Pier|1200.0"],
    ),
    "Stripe payments": (
        [
            "id,Created date (UTC),Amount,Amount Refunded,Currency,Fee,Status,Invoice ID",
            "ch_1,2024-03-02 03:00:00,10.00,0.00,usd,0.59,Paid,in_7",
            "ch_2,2024-03-02 12:00:00,20.00,0.00,eur,0.00,Failed,",
            "ch_3,2024-03-02 13:00:00,30.00,30.00,usd,1.17,Refunded,",
            "ch_4,2024-03-02 14:00:00,30.00,12.50,usd,1.17,Paid,",
        ],
        [
            "2024-03-01|ch_1|Stripe|10.0",
            "not counted: the payment did not succeed",
            "not counted: the payment was refunded in full",
            "2024-03-02|ch_4|Stripe|17.5",
        ],
    ),
    "Toast orders": (
        [
            "Location,Order Id,Order #,Opened,Discount Amount,Amount,Tax,Tip,Total,Voided,Paid",
            "Pier,9E+17,87,1/2/24 12:30 AM,1.00,9.00,0.70,2.00,11.70,false,1/2/24 1:00 AM",
            "Pier,9E+17,87,1/2/24 9:05 PM,0.00,5.00,0.40,0.00,5.40,false,1/2/24 9:30 PM",
            "Pier,9E+17,88,1/2/24 9:10 PM,0.00,7.00,0.50,0.00,7.50,true,",
        ],
        ["2024-01-02|87 (00:30)|Pier|9.0", "2024-01-02|87 (21:05)|Pier|5.0", "not counted: the order was voided"],
    ),
    "Toast items": (
        [
            "Order Id,Order #,Sent Date,Order Date,Menu Item,Gross Price,Net Price,Qty,Void?",
            "9001,1,1/2/2024 11:40,1/2/2024 11:37,Pie,9.00,8.00,1,FALSE",
            "9001,1,1/2/2024 11:50,1/2/2024 11:37,Tea,4.00,4.00,1,TRUE",
        ],
        ["2024-01-02|1 (11:37)|Toast|8.0", "not counted: the item was voided"],
    ),
    "WooCommerce orders": (
        [
            "Date,Order #,N. Revenue (formatted),Status,Customer type,Product(s),Items sold,Coupon(s),N. Revenue",
            '2024-03-01 23:10:00,55,$18.00,completed,new,"1x Cap, 1x Pin",2,,18',
            "2024-03-02 10:00:00,55,'-$6.00,refunded,new,-1x Pin,'-1,,'-6",
            "2024-03-02 11:00:00,56,$9.00,failed,new,1x Pin,1,,9",
        ],
        ["2024-03-01|55|WooCommerce|18.0", "2024-03-02|55|WooCommerce|-6.0", "not counted: the order was not paid"],
    ),
    "Etsy orders": (
        [
            "Sale Date,Order ID,Date Shipped,Currency,Order Value,Shipping,Order Total,Order Net",
            "03/02/24,31,03/04/24,GBP,9.00,2.90,11.90,11.00",
        ],
        ["2024-03-02|31|Etsy|11.9"],
    ),
    "Etsy order items": (
        [
            "Sale Date,Item Name,Quantity,Price,Item Total,Currency,Transaction ID,Listing ID,Order ID",
            "03/02/24,Card,2,3.50,7.00,GBP,401,901,31",
        ],
        ["2024-03-02|31|Etsy|7.0"],
    ),
    "Etsy payments": (
        [
            "Payment ID,Order ID,Gross Amount,Fees,Net Amount,Currency,Funds Available,Order Date,Refund Amount",
            "7,31,11.90,0.90,11.00,GBP,03/05/2024,03/02/2024,2.90",
        ],
        ["2024-03-02|31|Etsy|9.0"],
    ),
    "Amazon orders": (
        [
            "amazon-order-id\tpurchase-date\torder-status\tsales-channel\tproduct-name\tcurrency\titem-price",
            '111-1\t2024-03-02T03:00:00+00:00\tShipped\tAmazon.com\t8" pan\tUSD\t24.00',
            "111-2\t2024-03-02T15:00:00+00:00\tCancelled\tAmazon.com\tLid\t\t",
        ],
        ["2024-03-01|111-1|Amazon.com|24.0", "not counted: the order was cancelled"],
    ),
    "Amazon transactions": (
        [
            '"All amounts in USD, unless specified"',
            '"date/time","settlement id","type","order id","marketplace","product sales","selling fees","total"',
            '"Mar 1, 2024 11:15:02 PM PST","7","Order","111-1","amazon.com","24.00","-3.60","20.40"',
            '"Mar 2, 2024 1:00:00 AM PST","7","Transfer","","","0","0","-20.40"',
        ],
        ["2024-03-01|111-1|amazon.com|24.0", "not counted: neither an order nor a refund"],
    ),
}
# Each has a user, then a visitor who is not signed in, at 03:00 UTC on 2 March.
EVENTS = {
    "Mixpanel events": [
        {"event": "open", "properties": {"time": 1709348400, "distinct_id": user, "$insert_id": "i"}} for user in "ab"
    ],
    "Amplitude events": [
        {"amplitude_id": 5, "user_id": user, "device_id": "b", "event_time": "2024-03-02 03:00:00.123000"}
        for user in ("a", None)
    ],
    "Segment events": [
        {"type": "track", "messageId": "m", "anonymousId": "b", "timestamp": "2024-03-02T03:00:00.000Z"} | user
        for user in ({"userId": "a"}, {})
    ],
    "Event log": [{"userId": user, "registration": 1609348400000, "ts": 1709348400000} for user in "ab"],
    "GA4 events": [
        {"event_date": "20240301", "event_timestamp": "1709348400000000", "user_pseudo_id": "b"} | user
        for user in ({"user_id": "a", "event_params": [{"key": "k", "value": {"int_value": "1"}}]}, {})
    ],
}


@pytest.mark.parametrize("name", RETAIL)
def test_a_shops_export(tmp_path, name):
    lines, expected = RETAIL[name]
    staged, rows = staged_rows(written(tmp_path / "a.txt", *lines))
    assert (staged.layouts, rows) == ([name], expected)


@pytest.mark.parametrize("name", EVENTS)
def test_an_apps_export(tmp_path, name):
    staged, rows = staged_rows(written(tmp_path / "a.json", *EVENTS[name]), "events")
    assert (staged.layouts, rows) == ([name], ["2024-03-01|a", "2024-03-01|b"])


@pytest.mark.parametrize(("pipeline", "tested"), [("retail", RETAIL), ("events", EVENTS)])
def test_every_shipped_layout_has_a_test(pipeline, tested):
    assert {each.name for each in shipped_layout(pipeline).layouts} == set(tested)


@pytest.mark.parametrize(
    ("pipeline", "lines", "expected"),
    [
        ("events", ["event_date,event_name,user_id,user_pseudo_id", "20240301,open,,1.20"], "2024-03-01|1.20"),
        ("events", ["Event Name,Time,Distinct ID", "open,1709348400.123,a"], "2024-03-01|a"),
        ("events", ["id,anonymous_id,user_id,timestamp", "m,a,,2024-03-02 03:00:00+00"], "2024-03-01|a"),
        (
            "retail",
            ["order-id,order-item-id,purchase-date,payments-date,item-price", "1-1,7,2024-03-01T23:00:00-08:00,,5"],
            "2024-03-01|1-1|Amazon|5.0",
        ),
        (
            "retail",
            ["Date,Order #,Status,Items sold,Net Sales", "2024-03-01,5,checkout-draft,1,9"],
            "not counted: the order was not paid",
        ),
        (
            "retail",
            [
                "Date,Gross Sales,Net Sales,Total Collected,Transaction ID,Transaction Status",
                "2024-03-01,7,7,7,a,Voided",
            ],
            "not counted: the payment was voided",
        ),
    ],
)
def test_other_forms_of_an_export(tmp_path, pipeline, lines, expected):
    assert staged_rows(written(tmp_path / "a.csv", *lines), pipeline)[1] == [expected]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([SHOPIFY[0], "#371,,,USD,70,75,2024-06-01,1,70,,371"], "not counted: an abandoned checkout"),
        ([SHOPIFY[0], "#1,paid,,USD,5,5,2024-06-01,1,5,,5123456789012"], "2024-06-01|#1 (512346)|web|5.0"),
        ([SHOPIFY[0], "#1,paid,,USD,5,5,2024-06-01,1,5,,5.12346E+12"], "2024-06-01|#1 (512346)|web|5.0"),
        (
            ["Date,Gross Sales,Net Sales,Partial Refunds,Total Collected,Transaction ID", "2024-03-01,0,0,-$5,-$5,a"],
            "2024-03-01|a|Square|-5.0",
        ),
        ([AMAZON, "2024-03-01,7,Order,1-1,amazon.com,100,-10"], "2024-03-01|1-1|amazon.com|90.0"),
        ([AMAZON, "2024-03-01,7,Chargeback Refund,1-1,amazon.com,-100,10"], "2024-03-01|1-1|amazon.com|-90.0"),
        ([AMAZON, "2024-03-01,7,A-to-z Guarantee Refund,1-1,amazon.com,-9,0"], "2024-03-01|1-1|amazon.com|-9.0"),
        (
            [f"{AMAZON},shipping credits", "2024-03-01,7,Order,1-1,amazon.com,20,-5.99,5.99"],
            "2024-03-01|1-1|amazon.com|20.0",
        ),
        ([f"{STRIPE_ABROAD[0]},Captured", f"{STRIPE_ABROAD[1]},false"], "not counted: the payment was not captured"),
        (STRIPE_ABROAD, "2024-03-01|ch_2|Stripe|44.0"),
    ],
)
def test_what_counts_as_money(tmp_path, lines, expected):
    assert orders(tmp_path, *lines)[-1] == expected


def test_an_amount_of_the_users_choice_is_not_in_the_exports_converted_currency(tmp_path):
    with pytest.raises(BadData, match=r"USD .* and EUR"):
        orders(tmp_path, *STRIPE_ABROAD, columns={"amount": "Amount"})


@pytest.mark.parametrize(
    ("title", "marketplace", "currency"),
    [("MXN", "", "MXN"), ("CAD", "sim1.stores.amazon.com", "CAD"), ("local currency", "amazon.ca", "CAD")],
)
def test_amazons_currency_is_above_the_header_or_that_of_the_marketplace(tmp_path, title, marketplace, currency):
    for header in (AMAZON, AMAZON.replace("marketplace", "store")):
        lines = (f'"All amounts in {title}, unless specified"', header, f"2024-03-01,7,Order,1-1,{marketplace},100,0")
        assert staged_rows(written(tmp_path / "a.csv", *lines))[0].currency == currency


@pytest.mark.parametrize(("lags", "day"), [([8 * 3600 + 2, 8 * 3600 + 9, 99_999], 2), ([2, 9, 8 * 3600], 1)])
def test_mixpanels_project_time_is_not_moved_again(tmp_path, lags, day):
    at = 1709348400
    properties = [{"time": at, "distinct_id": "a", "mp_processing_time_ms": (at + lag) * 1000} for lag in lags]
    path = written(tmp_path / "a.json", *({"event": "open", "properties": each} for each in properties))
    assert staged_rows(path, "events")[1] == [f"2024-03-0{day}|a"] * 3


def test_a_custom_property_does_not_stand_in_for_the_exports_own(tmp_path):
    event = {"event": "open", "properties": {"Time": "2020-01-01", "time": 1709348400, "distinct_id": "a"}}
    assert staged_rows(written(tmp_path / "a.json", event), "events")[1] == ["2024-03-01|a"]


def test_an_ingredients_original_line_stands_for_its_parts(tmp_path):
    flour = {"aisle": "Baking", "name": "flour", "amount": 1.5, "original": "1 1/2 cups flour"}
    path = written(tmp_path / "a.json", {"title": "Pie", "ingredients": [flour], "steps": "Bake."})
    assert staged_rows(path, "recipes")[1] == ["Pie|1 1/2 cups flour|Bake."]


def test_settings_go_before_a_layout(tmp_path):
    settings = {"default_store": "online", "columns": {"amount": "Subtotal", "order_id": "Not in this export"}}
    assert orders(tmp_path, *SHOPIFY, **settings)[0] == "2024-05-31|#1 (901)|online|28.0"


@pytest.mark.parametrize(
    ("status", "refund", "expected"),
    [
        ("paid", "", "2024-06-01|#1|web|30.0"),
        ("partially_refunded", "12.50", "2024-06-01|#1|web|17.5"),
        ("refunded", "30.00", "2024-06-01|#1|web|0.0"),
        ("voided", "0.00", "not counted: the payment was voided or expired"),
        ("refunded", "all", "amount: 'all' is not a number"),
    ],
)
def test_shopify_counts_sales_less_refunds(tmp_path, status, refund, expected):
    header = "Name,Financial Status,Total,Created at,Lineitem quantity,Refunded Amount"
    assert orders(tmp_path, header, f"#1,{status},30.00,2024-06-01,1,{refund}") == [expected]


def test_a_shopify_order_that_lacks_its_total_is_not_taken_for_a_further_line(tmp_path):
    assert orders(tmp_path, *SHOPIFY, SHOPIFY[3].replace("5.00", ""))[-1] == "2024-06-01|#2 (902)|Market"


def test_an_export_in_which_no_line_counts_is_no_fault(tmp_path):
    header, _, cancelled = RETAIL["Amazon orders"][0]
    assert orders(tmp_path, header, cancelled) == ["not counted: the order was cancelled"]


def test_a_layout_can_give_times_of_day(tmp_path):
    layout = shipped_layout("retail")
    fields = [replace(field, type="TIMESTAMP") if field.is_date else field for field in layout.fields]
    stage(written(tmp_path / "a.csv", *SHOPIFY), replace(layout, fields=fields), tmp_path / "times")
    assert str(pq.read_table(tmp_path / "times")["order_date"][0]) == "2024-05-31 22:30:00"


TILL = {
    "name": "Till",
    "headers": ["Beleg", "Brutto"],
    "columns": {"date": "Tag", "order_id": "Beleg", "amount": "Brutto"},
    "defaults": {"store": "Kiosk"},
    "skip": [{"reason": "a test sale", "header": "Art", "when": ["Test"]}],
}


def test_a_layout_of_ones_own(tmp_path):
    lines = ("Tag;Beleg;Art;Brutto", "13.02.2024;1;Bar;2,50", "13.02.2024;2;TEST;9,00")
    assert orders(tmp_path, *lines, layouts=[TILL]) == ["2024-02-13|1|Kiosk|2.5", "not counted: a test sale"]
    assert repr(shipped_layout("retail", layouts=[TILL])) != repr(shipped_layout("retail"))
    with pytest.raises(BadData, match="no column for store"):
        orders(tmp_path, *lines)


@pytest.mark.parametrize("settings", [{"columns": {"sum": "X"}}, {"layouts": [TILL | {"columns": {"sum": "X"}}]}])
def test_an_unknown_column_in_the_settings_is_named(settings):
    with pytest.raises(CityFlowError, match="names sum, but the columns of retail are order_date, "):
        shipped_layout("retail", **settings)
