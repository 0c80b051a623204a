import zipfile
from datetime import datetime

from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import cityflow, query

TIME = "Mon Jan  1 08:00:00 2024"


def vehicle(row_id, kind="car"):
    return f"{row_id},{TIME},{row_id}00,{kind},2,VC1"


def plaza(row_id, axles=2):
    return f"{row_id}\t{TIME}\t{row_id}00\tcar\t{axles}\t4000\tPC0000001"


def payment(row_id, code="PTC"):
    return f"{row_id:>6} {TIME} {f'{row_id}00':<10} 4000 PC0000001 {code} VC1"


def archive(path, *members):
    with zipfile.ZipFile(path, "w") as packed:
        for name, lines in zip(("vehicle-data.csv", "tollplaza-data.tsv", "payment-data.txt"), members, strict=False):
            packed.writestr(f"toll/{name}", "\n".join(lines))
    return path


def test_files_are_joined_on_the_row_id_and_every_misfit_has_its_reason(tmp_path, home):
    vehicles = [*map(vehicle, (1, 2, 3, 5, 6, 6)), vehicle(7), vehicle(7, "van"), vehicle("x")]
    plazas = [plaza(7), plaza(6), plaza(5, "two"), plaza(4), plaza(3, 4), plaza(2), plaza(1)]
    payments = [payment(2, "PTE"), *map(payment, (1, 3, 5, 6, 7))]
    cityflow("run", "tolls", archive(tmp_path / "tolls.zip", vehicles, plazas, payments))
    assert (home / "published/transformed_data.csv").read_text().splitlines() == [
        "row_id,passed_at,vehicle_number,vehicle_type,axle_count,plaza_id,plaza_code,payment_code,vehicle_code",
        "1,2024-01-01 08:00:00,100,CAR,2,4000,PC0000001,PTC,VC1",
        "2,2024-01-01 08:00:00,200,CAR,2,4000,PC0000001,PTE,VC1",
        "6,2024-01-01 08:00:00,600,CAR,2,4000,PC0000001,PTC,VC1",
    ]
    assert query("select row_id, reason from validated.rejected_toll_passages order by 1") == [
        (3, "the files disagree on axle_count"),
        (4, "missing from vehicle-data.csv and payment-data.txt"),
        (5, "toll/tollplaza-data.tsv line 3: axle_count: 'two' is not a whole number"),
        (6, "duplicate"),
        *[(7, "the files disagree on vehicle_type")] * 2,
        (None, "toll/vehicle-data.csv line 9: row_id: 'x' is not a whole number"),
    ]
    assert query("select payment_code, passage_count from reports.toll_traffic_daily order by 1") == [
        ("PTC", 2),
        ("PTE", 1),
    ]


def test_what_is_not_a_whole_archive_is_refused(tmp_path):
    partial = archive(tmp_path / "tolls.zip", [vehicle(1)], [plaza(1)])
    assert "no file that matches payment-data.txt" in load("tolls", partial, fails=True)
    (loose := tmp_path / "vehicle-data.csv").write_text(vehicle(1))
    assert "is not a tar or zip archive" in load("tolls", loose, fails=True)


def test_real_archive(real_data, unpublished):
    assert "10,000 kept" in cityflow("run", "tolls", real_data / "tolls/tolldata.tgz")
    counts = "select {}, sum(passage_count) from reports.toll_traffic_daily group by 1"
    assert dict(query(counts.format("vehicle_type"))) == {"CAR": 6438, "TRUCK": 2368, "VAN": 1194}
    assert dict(query(counts.format("payment_code"))) == {"PTC": 3281, "PTE": 3376, "PTP": 3343}
    assert query(
        "select * exclude (passage_date, source_file, source_member, source_line, source_row, landed_at)"
        " from validated.toll_passages where row_id = 1"
    ) == [(1, datetime(2021, 8, 19, 21, 54, 38), 125094, "CAR", 2, 4856, "PC7C042B7", "PTE", "VC965")]
