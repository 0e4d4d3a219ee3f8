# frozen_string_literal: true

# What Active Record writes for everyday work. Prints how often it ran each kind of statement, by a pattern of its text.

require 'active_record'
require 'json'

TENANTS = 30
DATABASE = {
  adapter: 'postgresql', host: '127.0.0.1', port: ARGV.fetch(0), database: 'postgres', username: 'postgres',
  application_name: 'shop', prepared_statements: false, advisory_locks: false
}.freeze

class Order < ActiveRecord::Base
end

def in_schema(tenant)
  Order.transaction do
    Order.connection.execute("SET LOCAL search_path = tenant_#{tenant}")
    yield
  end
end

ActiveRecord::Base.establish_connection(DATABASE)
in_schema(0) { Order.insert_all!([{ code: 'first', day: '2024-01-01' }] * 2) && Order.new && Order.primary_key }

runs = Hash.new(0)
runs['^INSERT .* VALUES .*, \.\.\. RETURNING'] = 1
TENANTS.times do |tenant|
  # Each connection has another port, which pgbouncer adds to the application's name.
  ActiveRecord::Base.connection_pool.disconnect!
  5.times do |turn|
    length = 2 + (5 * tenant) + turn
    in_schema(tenant) do
      Order.insert_all!(Array.new(length) { |number| { code: "c#{number}", day: '2024-01-01' } })
      runs['^INSERT .* VALUES .*, \.\.\. RETURNING'] += 1

      Order.where(id: (1..length).to_a, code: 'c1').annotate('controller:carts,action:index').load
      runs['^SELECT .*orders.* IN \(\$\d, \.\.\.\)'] += 1

      # This is last, so the transaction's commit is its own.
      Order.transaction(requires_new: true) { Order.create!(code: 'c', day: '2024-01-01') }
      ['^INSERT .* VALUES \([^.]*\) RETURNING', '^SAVEPOINT', '^RELEASE'].each { |pattern| runs[pattern] += 1 }
    end
  end
end
puts JSON.generate(runs)
