-- Real seconds between two New York wall-clock times; forward and back are the year's clock changes.
-- A time in the skipped hour is standard time. Times in the repeated hour are read in the way that
-- gives the shortest duration that is not negative. Plain comparisons are many times faster than
-- converting each time to UTC.
create or replace temp macro elapsed_seconds(started, ended, forward, back) as
    floor((epoch_us(ended) - epoch_us(started)) / 1e6)::bigint + case
        when started >= back - interval 1 hour and started < back
            and ended >= back - interval 1 hour and ended < back
            then if(ended < started, 3600, 0)
        when started >= forward + interval 1 hour and started < back - interval 1 hour
            then if(ended >= forward + interval 1 hour and ended < back, 0, 3600)
        else if(ended >= forward + interval 1 hour and ended < back, -3600, 0)
    end
