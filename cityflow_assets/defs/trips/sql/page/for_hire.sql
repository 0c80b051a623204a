select 1 from reports.company_monthly where taxi_type in ('fhv', 'fhvhv') limit 1
