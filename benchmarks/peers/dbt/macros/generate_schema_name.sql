{# Plain schema names, without the target's prefix, so that every contender has raw.trips. #}
{% macro generate_schema_name(custom_schema_name, node) -%}
    {{ custom_schema_name or target.schema }}
{%- endmacro %}
