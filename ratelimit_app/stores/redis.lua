-- The atomic twin of core/operations.py and of the writes in core/algorithms/, which explain the states.
-- ARGV[1] packs the operation and the time (0 for the server's), then a record for each key: what
-- core/counters.py packs for a counter, its calendar window if it has one, and the charge.
-- The reply packs a reading for each key.

-- a * b / m as a quotient and a remainder, exact even when the product is too large for a double.
local function muldiv(a, b, m)
  a = a + 0.0 -- Lua 5.4 has integers, whose products wrap round.
  if a * b < 2 ^ 53 then
    local rest = math.fmod(a * b, m)
    return (a * b - rest) / m, rest
  end
  local whole, rest = muldiv(a, math.floor(b / 2), m)
  local carry, left = muldiv(rest * 2 + a * (b % 2), 1, m)
  return whole * 2 + carry, left
end

-- Reads the i-th counter, visits the rest, and only then writes it, because an error would roll nothing
-- back. Redis builds every function and table anew on each call, so there are few of either.
-- It returns the readings, whether the use is refused and, by group, what objects and what penalty is due.
local function visit(i, offset, operation, now, carried, refused, objecting, penalties)
  local DECIDE, SETTLE, RESET, RESTORE = 0, 2, 3, 4
  local ENFORCED, SHADOW, CARRIED = 0, 1, 3
  local FIXED, LOG, COUNTER, TOKEN, LEAKY, SLOTS, PENALTY = 1, 2, 3, 4, 5, 6, 7
  local FOUR, FIVE, PAIR = '<i8i8i8i8', '<i8i8i8i8i8', '<i8i8'
  local call, pack, unpack, fmod = redis.call, struct.pack, struct.unpack, math.fmod

  -- Read the counter as of now: (at, used, x, y) is its reading, and z and w are kept for the write.
  local key = KEYS[i]
  local kind, role, group, amount, span, grain, window_start, window_end, cost, room, penalty, mark, following =
    unpack('<BBi8i8i8i8i8i8i8i8i8i8', ARGV[1], offset)
  if window_end == 0 then
    window_end = now - fmod(now, span) + span
  elseif now < window_start or now >= window_end then
    return nil
  end
  local state = kind ~= LOG and kind ~= SLOTS and call('GET', key)
  local at, used, x, y, z, w = now, 0, 0, 0, 0, 0
  local jumped = state and unpack('<i8', state) > now + 60e6 -- The clock was wrong at the last write.
  if jumped and kind ~= FIXED then state = false end

  if kind == FIXED then -- x: the window's end; y: when the count began
    if state then at, used, x, y = unpack(FOUR, state) end
    if jumped then at, x, y = now, window_end, math.min(y, now) end
    if now >= x then used, x, y = 0, window_end, now end
    if now > at then at = now end

  elseif kind == LOG then -- A list: (at, used), then (time, cost) for each hit. z: how many have expired
    local page, base, index = call('LRANGE', key, '0', '2'), 0, 1
    w = page[1]
    if w then at, used = unpack(PAIR, w) end
    jumped = at > now + 60e6
    if jumped then page, w, at, used = {}, false, now, 0 end
    if now > at then at = now end
    x, y = at, at
    local excess = used + carried + cost - room
    while page[index - base + 1] do
      local time, size = unpack(PAIR, page[index - base + 1])
      if time + span <= at then
        used, z = used - size, index
      else
        if index == z + 1 then x = time end
        if excess <= 0 or carried + cost > room then break end
        y = time
      end
      excess, index = excess - size, index + 1
      if index - base == #page and #page > 2 then page, base = call('LRANGE', key, index, index * 2), index end
    end

  elseif kind == COUNTER then -- x: this window's count; y: the previous one's; z: when counting began
    z = now
    if state then at, x, y, z = unpack(FOUR, state) end
    local was = at - fmod(at, span)
    if now > at then at = now end
    w = at - fmod(at, span)
    if w > was then x, y = 0, w - was == span and x or 0 end
    used = x + y - muldiv(y, at - w, span)

  elseif kind == TOKEN or kind == LEAKY then -- x: progress; y: when counting began; z: the last change
    y, z = now, now
    if state then at, used, x, y, z = unpack(FIVE, state) end
    if now > at then
      local refilled, part = muldiv(now - at, amount, span)
      at, used, x = now, used - refilled, x + part
      if x >= span then used, x = used - 1, x - span end
      if used <= 0 then used, x = 0, 0 end
    end

  elseif kind == SLOTS then -- A sorted set of tickets, scored by expiry.
    used = call('ZCOUNT', key, now + 1, '+inf')

  else -- x: the penalty's end
    if state then at, used, x = unpack(FOUR, state) end
    if now >= x then at, used, x = now, 0, now end
  end

  local total, objects = used + carried, false
  if total + cost > room and operation ~= SETTLE then
    if not objecting then objecting, penalties = {}, {} end
    objects = role <= SHADOW
    if objects then objecting[group], refused = true, refused or role == ENFORCED end
    if penalty > (penalties[group] or 0) then penalties[group] = penalty end
  end

  local later = ''
  if i < #KEYS then
    carried = role == CARRIED and total or 0
    later, refused, objecting, penalties =
      visit(i + 1, following, operation, now, carried, refused, objecting, penalties)
    if not later then return nil end
  end

  local taken, charged_at, group_objects = false, at, objecting and objecting[group]
  if operation == DECIDE and kind == PENALTY then
    if used == 0 and group_objects and penalties[group] then
      taken, objects, x = true, true, now + penalties[group]
    end
  elseif operation == DECIDE then
    taken = role <= SHADOW and not refused and not group_objects
  elseif operation == SETTLE then
    taken, charged_at = true, mark
  elseif operation == RESTORE then
    taken, cost = cost > total, cost - total
  elseif operation == RESET then
    call('DEL', key)
  end
  local reading = pack('<i8i8i8i8i8BB', now, at, total, x, y, taken and 1 or 0, objects and 1 or 0)

  if taken then
    local state, expiry = false, at + span

    if kind == FIXED then
      if cost >= 0 or charged_at >= y then used = used + cost end
      state, expiry = pack(FOUR, at, used > 0 and used or 0, x, y), x

    elseif kind == LOG then
      if jumped then call('DEL', key) end
      if not w then call('RPUSH', key, '') end
      if z > 0 then call('LTRIM', key, z, -1) end
      if cost > 0 then
        local time, size = x, 0
        if grain > 0 and used > 0 then time, size = unpack(PAIR, call('LINDEX', key, -1)) end
        if time ~= x and time >= at - fmod(at, grain) then
          call('LSET', key, -1, pack(PAIR, at, size + cost))
        else
          call('RPUSH', key, pack(PAIR, at, cost))
        end
        used = used + cost
      elseif cost < 0 and used > 0 and x <= charged_at then
        local latest = grain > 0 and charged_at - fmod(charged_at, grain) + grain - 1 or charged_at
        for back = -1, 1 - call('LLEN', key), -1 do
          local time, size = unpack(PAIR, call('LINDEX', key, back))
          if time < charged_at then break end
          if time <= latest and size + cost >= 0 then
            used = used + cost
            call('LSET', key, back, size + cost > 0 and pack(PAIR, time, size + cost) or 'refunded')
            if size + cost == 0 then call('LREM', key, -1, 'refunded') end
            break
          end
        end
      end
      call('LSET', key, '0', pack(PAIR, at, used))

    elseif kind == COUNTER then
      local window = cost >= 0 and w or charged_at >= z and charged_at - fmod(charged_at, span)
      if window == w then x = math.max(0, x + cost) end
      if window == w - span then y = math.max(0, y + cost) end
      state, expiry = pack(FOUR, at, x, y, z), w + 2 * span

    elseif kind == TOKEN or kind == LEAKY then
      local refilled, part = 0, 0
      if cost < 0 and z ~= charged_at and at > charged_at then refilled, part = muldiv(at - charged_at, amount, span) end
      if cost >= 0 or (charged_at >= y and refilled < -cost) then
        used, x, z = used + cost + refilled, x - part, at
        if x < 0 then used, x = used + 1, x + span end
        if used <= 0 then used, x = 0, 0 end
      end
      state, expiry = pack(FIVE, at, used, x, y, z), at + math.min((used + 0.0) * span / amount, 3e15)

    elseif kind == SLOTS then
      local ticket = string.format('%d', mark)
      call('ZREMRANGEBYSCORE', key, '-inf', now)
      if cost < 0 then call('ZREM', key, ticket) else call('ZADD', key, cost > 0 and 'CH' or 'XX', expiry, ticket) end

    else
      state, expiry = pack(FOUR, at, 1, x, 0), x
    end

    local life = string.format('%d', math.floor((expiry - now) / 1000) + 1000)
    if state then call('SET', key, state, 'PX', life) else call('PEXPIRE', key, life) end
  end
  return reading .. later, refused, objecting, penalties
end

local operation, now, offset = struct.unpack('<Bi8', ARGV[1])
if now == 0 then
  local time = redis.call('TIME')
  now = time[1] * 1000000 + time[2]
end
-- With no readings, the caller's calendar window was not this clock's. It is told the time, and asks again.
return visit(1, offset, operation, now, 0, false) or struct.pack('<i8', now)
