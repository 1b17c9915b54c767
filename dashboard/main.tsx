import 'leaflet/dist/leaflet.css';
import 'uplot/dist/uPlot.min.css';
import './styles/base.css';
import './styles/layout.css';
import './styles/graph.css';
import './styles/charts.css';
import './styles/map.css';
import './styles/panels.css';
import './styles/fleet.css';
import { render } from 'preact';
import { App } from './app.js';

render(<App />, document.getElementById('app') as HTMLElement);
