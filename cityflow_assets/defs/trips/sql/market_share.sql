-- company_monthly is written with reports.payment_daily.
select
    companies.*,
    companies.total_fare / companies.trip_count as avg_fare,
    companies.trip_count / sum(companies.trip_count) over whole_month as trip_share,
    companies.trip_count / types.trip_count as trip_share_of_type,
    companies.total_amount / nullif(sum(companies.total_amount) over whole_month, 0) as revenue_share,
    days_loaded,
    bool_and(is_complete) over whole_month as is_complete
from reports.company_monthly as companies
join reports.monthly_totals as types using (month, taxi_type)
window whole_month as (partition by month)
