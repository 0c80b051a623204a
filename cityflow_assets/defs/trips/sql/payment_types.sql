select
    generate_subscripts($payment_names, 1) - 1 as payment_type_id,
    unnest($payment_names) as payment_type_name
